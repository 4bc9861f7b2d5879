"""Timing, peak memory, and generated studies of a given shape."""

import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from brainnb import Recording, Stimulus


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


def _with_peak(function, arguments):
    result = function(*arguments)
    # getrusage would carry over the peak of the process that started this one.
    return result, int(
        re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    ) / 2**20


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
