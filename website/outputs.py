"""Execute notebooks, and keep their outputs until their code or anything that it imports changes."""

import ast
import hashlib
import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from brainnb.core.files import read_json, write_json
from brainnb.run.execute import run_experiment
from brainnb.run.experiments import find_experiment
from brainnb.run.stored import StoredRun, open_run
from website import ROOT, SCRATCH

Cell = dict[str, Any]


def read_cells(notebook: Path) -> list[Cell]:
    """A notebook's cells, each with its source as one text."""
    return [cell | {"source": "".join(cell["source"])} for cell in read_json(notebook)["cells"]]


def _imports(code: str, package: str = "") -> Iterator[Path]:
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [module, *(f"{module}.{alias.name}" for alias in node.names)]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if "brainnb" in names and not package:  # its public names lead everywhere
            yield from ROOT.glob("brainnb/**/*.py")
        yield from filter(Path.exists, (ROOT / f"{name.replace('.', '/')}.py" for name in names))


@cache
def _needs(module: Path) -> set[Path]:
    code = module.read_text()
    by_name = module.parent.glob("*.py") if "import_module" in code else ()
    return {*_imports(code, ".".join(module.parent.relative_to(ROOT).parts)), *by_name}


def fingerprint(notebook: Path) -> str:
    """A checksum of a notebook, the modules that it can reach, and the pinned versions."""
    code = [cell["source"] for cell in read_cells(notebook) if cell["cell_type"] == "code"]
    reached, new = {notebook, ROOT / "constraints.txt"}, set(_imports("\n".join(code)))
    while new:
        reached |= new
        new = set().union(*map(_needs, new)) - reached
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(reached))).hexdigest()


def experiment_run(name: str) -> StoredRun:
    """The run of an experiment with its defaults, which the site and the tests share."""
    folder, current = SCRATCH / "runs" / name, fingerprint(find_experiment(name).path)
    stamp = folder / ".fingerprint"
    if not (stamp.exists() and stamp.read_text() == current):
        print(f"Running {name}", flush=True)
        run_experiment(name, out=folder, overwrite=True)
        stamp.write_text(current)
    return open_run(folder)


def module_of(cells: Sequence[Cell]) -> str | None:
    """The module that a source notebook exports."""
    lines = (c["source"].split() for c in cells if c["source"].startswith("#| default_exp"))
    return next((f"brainnb.{words[2]}".removesuffix(".__init__") for words in lines), None)


def _run_examples(notebook: Path) -> list[Cell]:
    """Exported cells are not run again: their module stands in, with numba's cache behind it."""
    import plotly.io
    from execnb.shell import CaptureShell

    cells = read_cells(notebook)
    examples = [c for c in cells if c["cell_type"] == "code" and not c["source"].startswith("#|")]
    if not examples or "skip_exec: true" in cells[0]["source"]:
        return cells
    shell, plotly.io.renderers.default = CaptureShell(), "plotly_mimetype"
    if module := module_of(cells):
        shell.user_ns |= {k: v for k, v in vars(import_module(module)).items() if k[:2] != "__"}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for cell in examples:
            cell["outputs"] = json.loads(json.dumps(shell.run(cell["source"])))
            if shell.exc:
                raise RuntimeError(f"{notebook} failed in:\n{cell['source']}") from shell.exc
    return cells


def _stored(notebook: Path) -> Path:
    return SCRATCH / "examples" / notebook.relative_to(ROOT).with_suffix(".json")


def _refresh(notebook: Path, current: str) -> None:
    write_json(_stored(notebook), {"fingerprint": current, "cells": _run_examples(notebook)})


def with_examples(notebooks: Sequence[Path]) -> dict[Path, list[Cell]]:
    """The cells of source notebooks, with the outputs of their examples."""
    stale = {
        path: current
        for path, current in zip(notebooks, map(fingerprint, notebooks), strict=True)
        if not (_stored(path).exists() and read_json(_stored(path))["fingerprint"] == current)
    }
    print(f"Running the examples of {len(stale)} of {len(notebooks)} notebooks", flush=True)
    # Each notebook gets a fresh process, forked from one that has paid for the slow imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "execnb.shell", "numba", "pandas", "scipy.signal", "torch._dynamo"]
    )
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 4), context, max_tasks_per_child=1) as pool:
        list(pool.map(_refresh, stale, stale.values()))
    return {path: read_json(_stored(path))["cells"] for path in notebooks}
