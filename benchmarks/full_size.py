"""Whole benchmarks from the command line, on generated studies of the paper's sizes on disk."""

import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from benchmarks.harness import BRAINNB, watched

REGIONS, MODALITIES = 1000, {"video": 2816, "audio": 2048, "text": 6144}


def write_study(folder, parts, frames, tr, regions=REGIONS, widths=MODALITIES):
    """`parts` gives each subject's split and number of clips. BOLD is a response plus AR(1) noise."""
    rng = np.random.default_rng(0)
    mixing = {
        m: rng.standard_normal((20, n), np.float32) for m, n in (widths | {"": regions}).items()
    }
    lines = [
        "\t".join(["subject", "run", "bold", "tr", "split", *(f"features_{m}" for m in widths)])
    ]
    for clip in range(max(clips for _, clips in parts)):
        causes = lfilter([0.1], [1, -0.7], rng.normal(size=(frames, 20)), axis=0).astype(np.float32)
        files = [f"clip{clip}_{modality}.npy" for modality in widths]
        for file, (modality, width) in zip(files, widths.items(), strict=True):
            np.save(
                folder / file, causes @ mixing[modality] + rng.random((frames, width), np.float32)
            )
        response = np.roll(causes, 3, axis=0) @ mixing[""]
        for subject, (part, clips) in enumerate(parts):
            if clip < clips:
                own = rng.standard_normal((frames, regions), np.float32)
                own = lfilter(np.float32([1]), np.float32([1, -0.6]), own, axis=0)
                np.save(folder / (bold := f"{subject}_{clip}.npy"), response + own)
                lines.append("\t".join(map(str, [subject, clip, bold, tr, part, *files])))
    (folder / "study.tsv").write_text("\n".join(lines))
    (folder / "settings.ini").write_text("[brainnb]\ncache = cache\n")


def measured(parts, frames, tr, *words):
    """Seconds, peak memory, and the run's record."""
    with tempfile.TemporaryDirectory() as folder:
        write_study(Path(folder), parts, frames, tr)
        command = [BRAINNB, "run", "benchmark", "data=study.tsv", *words, "--out", "out"]
        return *watched(command, folder), json.loads(Path(folder, "out/run.json").read_text())


def row(job, seconds, peak, record, most_seconds=np.inf):
    met = "met" if seconds < most_seconds and peak < 12 else "MISSED"
    limit = f"{most_seconds:g} s and " * (most_seconds < np.inf)
    fits = ", ".join(
        f"{f['model']} {f['seconds'] + f['scoring_seconds']:.0f} s" for f in record["fits"]
    )
    return f"| {job} | {seconds:.0f} s | | | | {limit}12 GiB {met} | {peak:.1f} GiB; {fits} |"


def hcp(train, validation, test):
    parts = [("train", 18)] * train + [("validation", 18)] * validation + [("test", 18)] * test
    return measured(parts, 170, 1)


def whole_hcp():
    tenth, whole = hcp(11, 2, 3), hcp(107, 15, 32)
    yield row("The default benchmark, 16 subjects, R = 1,000, D = 11,008", *tenth, 900)
    yield row(f"The same, 154 subjects ({whole[0] / tenth[0]:.1f} times as long)", *whole, 900)


def algonauts():
    parts = [("train", 300)] * 3 + [("validation", 10), ("test", 300)]
    words = "models=rr-ar", "penalty=0.1", "lag=3", "refresh=1,32", "checks=quick"
    yield row(
        "rr-ar, 3 training subjects who share 150,000 frames", *measured(parts, 500, 1.49, *words)
    )


BENCHMARKS = {"whole-hcp": whole_hcp, "algonauts": algonauts}
