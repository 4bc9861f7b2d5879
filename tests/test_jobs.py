"""Jobs are done once, never reused when stale, and survive kills, full disks and lost workers."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from filelock import FileLock
from helpers import manifest_rows, planted_study, write_manifest

from brainnb import Benchmark, InputError, Persistence, Ridge, Stimulus, Study, open_run
from brainnb.analyses.jobs import JobsFailed
from brainnb.analyses.representations import input_benchmarks
from brainnb.core.devices import find_device
from brainnb.run.cli import main
from brainnb.run.folder import DryRun, RunFolder
from brainnb.run.record import Run

STUDY = planted_study()
OWN_MODEL = """
import os, pathlib, signal

class Fragile:
    def fit(self, train, validation):
        if (fuse := pathlib.Path(__file__).with_name("fuse")).exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def forecast(self, history, stimulus):
        return history[:, -1:].repeat(stimulus.steps, axis=1)
"""


@pytest.fixture
def benchmark(tmp_path):
    return partial(Benchmark, refresh=[1, 8], jobs=tmp_path / "jobs")


@pytest.fixture
def own_model(tmp_path, monkeypatch):
    (folder := tmp_path / "code").mkdir()
    (folder / "fragile.py").write_text(OWN_MODEL)
    os.utime(folder / "fragile.py", (0, 0))
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.delitem(sys.modules, "fragile", raising=False)
    return folder


def assert_same_scores(first, second):
    for name in ("recordings", "regions", "leads"):
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name), atol=1e-5)


def test_a_rerun_does_only_what_is_new(benchmark, tmp_path, monkeypatch):
    first = benchmark(STUDY, ["rr-ar", "group-mean"], folds=2).run(checks=True)
    monkeypatch.setattr(Ridge, "prepare", None)
    again = benchmark(STUDY, ["rr-ar", "group-mean"], folds=2, epochs=3).run(tmp_path / "m", True)
    assert_same_scores(first.scores, again.scores)
    assert (first.fits, first.folds, first.notes) == (again.fits, again.folds, again.notes)
    pd.testing.assert_frame_equal(first.example([8]), again.example([8]))
    assert len(list((tmp_path / "m").iterdir())) == 4
    more = benchmark(STUDY, ["persistence", "rr-ar"], folds=2)
    assert more.plan().done.tolist() == [False, True] * 2
    assert len(more.run().scores.table()) == 2


def nudged(**changes):
    return [replace(STUDY[0], **changes), *STUDY[1:]]


def test_no_change_reuses_a_stale_result(benchmark):
    benchmark(STUDY, ["rr-ar"]).run()
    assert benchmark(planted_study(), ["rr-ar"]).plan().done.all()
    bold, features = STUDY[0].load().copy(), STUDY[0].stimulus.features.copy()
    bold[70, 2] += 1e-6
    features[70, 2] += 1e-6
    studies = [
        nudged(bold=bold),
        nudged(stimulus=Stimulus("film0", features)),
        nudged(stimulus=replace(STUDY[0].stimulus, name="other")),
        nudged(onset=1),
        nudged(scored=(20, 150)),
        nudged(censored=np.arange(150) == 9),
        STUDY[1:],
        Study(STUDY, defaults={"lag": 2}),
        [replace(r, tr=2) for r in STUDY],
    ]
    assert not any(benchmark(study, ["rr-ar"]).plan().done.any() for study in studies)
    settings = {
        "refresh": [1],
        "context": 4,
        "rollout": 9,
        "lag": 1,
        "penalty": 1.0,
        "split_seed": 1,
    }
    settings |= {"zscore_runs": "causal", "components": 2, "hrf": True, "delays": [0, 1]}
    for name, value in settings.items():
        assert not benchmark(STUDY, ["rr-ar"], **{name: value}).plan().done.any(), name
    assert not benchmark(STUDY, {"rr-ar": partial(Ridge, rank=2)}).plan().done.any()


def test_a_job_is_keyed_by_the_device_that_auto_finds(benchmark):
    """On a GPU, size=auto is another network, which a fit from a CPU must not stand in for."""
    benchmark(STUDY, ["persistence", "rr-ar"], device="auto").run()
    assert benchmark(STUDY, ["rr-ar"], device=find_device("auto").type).plan().done.all()
    with pytest.raises(InputError, match="Workers can differ"):
        benchmark(STUDY, ["rr-ar"], device="auto", scheduler="tcp://127.0.0.1:8786")


def test_a_dry_run_lists_the_jobs_of_every_condition(tmp_path):
    run = Run("representations", {"dry_run": True, "out": str(tmp_path), "models": "rr-stim"})
    options = run.options_for(input_benchmarks) | run.options_for(Benchmark)
    next(input_benchmarks(STUDY, **options))[1].run()
    with pytest.raises(DryRun, match=r"random \(4\) +rr-stim .* False\n\n1 of 2 jobs"):
        run.stop_if_dry(input_benchmarks(STUDY, **options))


def test_an_own_model_is_reused_only_while_its_code_is_the_same(benchmark, own_model):
    class Local(Persistence):
        pass

    models = {
        "file": __import__("fragile").Fragile,
        "local": Local,
        "lambda": lambda: Persistence(),
    }
    benchmark(STUDY, models).run()
    assert benchmark(STUDY, models).plan().done.tolist() == [True, False, False]
    assert benchmark(STUDY, {"file": models["file"]}).run().example([8]).empty
    (own_model / "helper.py").write_text("RATE = 2")
    benchmark(STUDY, models).run()  # with what was imported before the edit
    assert not benchmark(STUDY, models).plan().done.any()
    os.utime(own_model / "helper.py", (0, 0))
    assert not benchmark(STUDY, models).plan().done.any()


class Broken(Persistence):
    def fit(self, train, validation):
        raise ZeroDivisionError("a bug")


def test_a_failed_job_is_named_and_the_rest_are_kept(benchmark):
    models = {"broken": Broken, "rr-ar": Ridge}
    with pytest.raises(JobsFailed, match=r"broken \(fold 1, seed 0\): ZeroDivisionError: a bug"):
        benchmark(STUDY, models, folds=2).run()
    assert benchmark(STUDY, models, folds=2).plan().done.tolist() == [False, True] * 2


def test_a_damaged_job_is_done_again(benchmark, tmp_path):
    expected = benchmark(STUDY, ["rr-ar"]).run().scores
    os.truncate(next(tmp_path.glob("jobs/*/regions.parquet")), 10)
    assert_same_scores(benchmark(STUDY, ["rr-ar"]).run().scores, expected)
    assert benchmark(STUDY, ["rr-ar"]).plan().done.all()


def test_a_full_disk_leaves_finished_jobs_whole(benchmark, tmp_path):
    """Past this limit on a file's size, writes fail part way, as they do on a full disk."""
    models, limits = ["persistence", "template-ar"], resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(OSError, match="Free some space"):
            benchmark(STUDY, models).run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert benchmark(STUDY, models).plan().done.tolist() == [True, False]
    assert len(list(tmp_path.glob("jobs/*/"))) == 1
    assert_same_scores(
        benchmark(STUDY, models).run().scores, benchmark(STUDY, models, jobs=None).run().scores
    )


@pytest.mark.parametrize("renames", range(6))
def test_a_run_killed_while_it_replaces_another_ends_up_whole(tmp_path, monkeypatch, renames):
    def staged(folder, **files):
        for name, text in (files | {"run.json": json.dumps({"files": list(files)})}).items():
            (folder.staging / name).write_text(text)
        return folder

    staged(RunFolder(tmp_path), old="1", both="1").publish()
    second, rename = staged(RunFolder(tmp_path, overwrite=True), both="2", new="2"), Path.rename
    allowed = iter(range(renames))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "rename", lambda *paths: (next(allowed), rename(*paths)))
        second.publish()
    second.release()
    with pytest.raises(InputError, match="holds a finished run"):
        RunFolder(tmp_path)
    assert {p.name: p.read_text() for p in tmp_path.glob("[a-q]*")} == {"both": "2", "new": "2"}


@pytest.mark.slow
def test_two_runs_cannot_share_their_jobs_at_once(benchmark, tmp_path):
    with FileLock(tmp_path / "jobs/.lock"), pytest.raises(InputError, match="Another run"):
        benchmark(STUDY, ["rr-ar"]).run()


@pytest.fixture
def words(tmp_path):
    manifest = write_manifest(tmp_path, manifest_rows(tmp_path, planted_study(regions=20)))
    return ["run", "benchmark", f"data={manifest}", "folds=4", "refresh=1,8,never"]


@pytest.mark.slow
def test_a_benchmark_killed_at_random_moments_gives_the_same_scores(words, tmp_path, capfd):
    assert main([*words, "--out", str(tmp_path / "calm")]) == 0
    rng, out, finished = np.random.default_rng(0), tmp_path / "killed", []
    command = [sys.executable, "-m", "brainnb", *words, "--out", out]
    while not (out / "run.json").exists():
        process = subprocess.Popen(command)
        target = len(list(out.glob(".jobs/[0-9a-f]*"))) + rng.integers(3, 12)
        while process.poll() is None and len(list(out.glob(".jobs/[0-9a-f]*"))) < target:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.1))
        if process.poll() is None:
            for victim in [*psutil.Process(process.pid).children(recursive=True), process]:
                victim.kill()
        assert process.wait() in (0, -signal.SIGKILL)
        finished.append(
            {path: path.stat().st_mtime_ns for path in out.glob(".jobs/[0-9a-f]*/job.json")}
        )
    assert len(finished) > 2 and all(own.items() <= finished[-1].items() for own in finished)
    assert_same_scores(open_run(out).scores, open_run(tmp_path / "calm").scores)

    record = (out / "run.json").read_bytes()
    assert main([*words, "models=rr-ar,rr-ar-rank2", "dry_run=true", "--out", str(out)]) == 0
    assert "4 of 11 jobs are still to do" in capfd.readouterr().out
    assert (out / "run.json").read_bytes() == record


@pytest.mark.slow
def test_a_second_run_or_a_full_disk_leaves_a_finished_run_as_it_was(words, tmp_path):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "brainnb", *words, "models=rr-ar", "--out", out, "--overwrite"]
    assert sorted(p.wait() for p in [subprocess.Popen(command) for _ in range(2)]) == [0, 2]

    def contents():
        return {path: path.read_bytes() for path in out.glob("[!.]*") if path.is_file()}

    before = contents()
    for size in (2000, 1_000_000):  # too small for a job, and for the report
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
        failed = subprocess.run(
            [*command, "lag=1"], preexec_fn=limit, capture_output=True, text=True
        )
        assert failed.returncode and "Traceback" not in failed.stderr, failed.stderr
        assert contents() == before and open_run(out).model("rr-ar").lag == 0


@pytest.mark.slow
def test_dask_workers_give_the_same_scores_even_when_one_is_killed(words, own_model, tmp_path):
    from distributed import LocalCluster

    words = [*words, "models=template-ar,rr-ar,fragile:Fragile,gru", "seeds=0,1", "epochs=2"]
    assert main([*words, "--out", str(tmp_path / "here")]) == 0
    (own_model / "fuse").touch()
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster:
        scheduler = f"scheduler={cluster.scheduler_address}"
        assert main([*words, scheduler, "--out", str(tmp_path / "there")]) == 0
        (own_model / "fragile.py").write_text(OWN_MODEL.replace("return ", "return -"))
        where = {"jobs": tmp_path / "jobs", "scheduler": cluster.scheduler_address}
        with pytest.raises(InputError, match="another version of fragile"):
            Benchmark(STUDY, ["fragile:Fragile"], **where).run()
    here, there = open_run(tmp_path / "here"), open_run(tmp_path / "there")
    assert not (own_model / "fuse").exists()
    assert_same_scores(here.scores, there.scores)
    assert here.record["warnings"] == there.record["warnings"]
    assert there.model("gru", fold=3, seed=1).name == "gru"
