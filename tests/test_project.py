"""The shape of the package, and the code in its manual."""

import ast
import re
import shlex
from pathlib import Path

import pytest

import brainnb
from brainnb.run import cli
from brainnb.run.experiments import find_experiment

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("nbs/guides/*.md"))]
LAYERS = [
    "core",
    "data",
    "space",
    "stimulus",
    "simulate",
    "datasets",
    "evaluate",
    "linear",
    "kernels",
    "nn",
    "networks",
    "foundation",
    "predictors",
    "probes",
    "analyses",
    "viz",
    "run",
    "explore",
]


def test_imports_point_one_way():
    for path in ROOT.glob("brainnb/*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == 2:
                assert LAYERS.index(node.module.split(".")[0]) < LAYERS.index(path.parent.name), (
                    path
                )


def test_every_public_name_resolves():
    assert all(getattr(brainnb, name).__name__ == name for name in dir(brainnb))


@pytest.mark.parametrize("page", MANUAL, ids=lambda p: p.name)
def test_the_manuals_python_runs_and_its_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {}
    for sample in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(sample, namespace)
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_manuals_commands_are_understood():
    """They name the reader's own files, so they are parsed and their parameters checked, but not run."""
    blocks = re.findall(r"^```sh\n(.*?)^```", "\n".join(map(Path.read_text, MANUAL)), re.S | re.M)
    lines = "".join(blocks).replace("\\\n", " ")
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(re.findall(r"^make (\w+)", lines, re.M)) <= set(targets)
    for line in re.findall(r"(?:^| -m )brainnb (.*)", lines, re.M):
        if not re.search(r"\[|EXPERIMENT", line):  # a synopsis
            words = shlex.split(line, comments=True)
            arguments, later = cli._parser().parse_known_args(words)
            if words[0] in ("run", "check"):
                experiment = find_experiment(getattr(arguments, "experiment", "benchmark"))
                experiment.convert(cli._assignments(arguments.words + later))
