"""How long the package and its command take to start. The "peer" is the limit that we set."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import BRAINNB, Comparison, timed


def seconds(*command, repeats=1):
    return timed(lambda: subprocess.run(command, check=True, capture_output=True), repeats=repeats)[
        0
    ]


def start_up():
    for job, command in {
        "import brainnb": [sys.executable, "-c", "import brainnb"],
        "brainnb --help": [BRAINNB, "--help"],
        "brainnb list": [BRAINNB, "list"],
    }.items():
        yield Comparison(f"`{job}`", seconds(*command, repeats=3), "limit", 0.5, 1)
    for experiment in ("features", "benchmark"):
        with tempfile.TemporaryDirectory() as out:
            whole = seconds(BRAINNB, "run", experiment, "--out", out)
            work = json.loads(Path(out, "run.json").read_text())["seconds"]
        notes = f"the kernel, all imports and the report; the work takes {work:g} s"
        yield Comparison(
            f"What `brainnb run {experiment}` adds", whole - work, "limit", 6, 1, notes
        )


BENCHMARKS = {"start-up": start_up}
