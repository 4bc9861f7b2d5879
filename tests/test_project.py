"""The shape of the package, and the code in its manual."""

import ast
import re
from pathlib import Path

import pytest

import brainnb

ROOT = Path(__file__).parents[1]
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


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("nbs/guides/*.md"))], ids=lambda p: p.name
)
def test_the_manuals_python_runs_and_its_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {}
    for sample in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(sample, namespace)
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
