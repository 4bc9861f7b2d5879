"""Timing, peak memory, and generated studies of a given shape."""

import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from brainnb import Recording, Stimulus

BRAINNB = Path(sys.executable).with_name("brainnb")
HEADER = "| job | brainnb | peer | peer's time | ratio | target | notes |\n" + "|---" * 7 + "|"


@dataclass
class Comparison:
    job: str
    ours: float
    peer: str
    theirs: float
    target: float
    notes: str = ""

    def __str__(self):
        ratio = self.theirs / self.ours
        verdict = f"{self.target:g}x {'met' if ratio >= self.target else 'MISSED'}"
        times = f"{self.ours:.3g} s | {self.peer} | {self.theirs:.4g} s"
        return f"| {self.job} | {times} | {ratio:.1f}x | {verdict} | {self.notes} |"


def timed(function, *arguments, repeats=1):
    """The shortest of `repeats` times, and the function's result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result


def _peak(process="self"):
    """In GiB. getrusage would carry over the peak of the process that started this one."""
    return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def _with_peak(function, arguments):
    return function(*arguments), _peak()


def watched(command, folder):
    """A command's seconds, and the peak memory in GiB of it and its children together."""
    started, peaks = time.perf_counter(), {}
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):  # a process may end while it is read
            for own in [process, *process.children(recursive=True)]:
                peaks[own.pid] = _peak(own.pid)
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, sum(peaks.values())


def isolated(function, *arguments):
    """The function's result in a fresh process, and that process's peak memory in GiB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, arguments).result()


def clip_study(subjects, regions, features, shared=True, clips=18, frames=170):
    """Standardised noise in the shape of the HCP movie data. No solver's time depends on values."""
    rng = np.random.default_rng(0)

    def film(name):
        return Stimulus(name, rng.standard_normal((frames, features), np.float32))

    films = [film(str(clip)) for clip in range(clips)]
    return [
        Recording(
            rng.standard_normal((frames, regions), np.float32),
            tr=1,
            subject=str(subject),
            run=str(clip),
            stimulus=films[clip] if shared else film(f"{subject}-{clip}"),
        )
        for subject in range(subjects)
        for clip in range(clips)
    ]
