"""`brainnb` as a user runs it, and the folder that it leaves."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import papermill
import pytest
from filelock import FileLock
from helpers import manifest_rows, planted_study, write_manifest

from brainnb import Benchmark, InputError, open_run, read_manifest
from brainnb.core.settings import read_settings
from brainnb.run.cli import main
from brainnb.run.experiments import find_experiment
from brainnb.run.folder import RunFolder
from brainnb.run.record import write_table

OWN_MODEL = """
class Last:
    def fit(self, train, validation):
        pass

    def forecast(self, history, stimulus):
        return history[:, -1:].repeat(stimulus.steps, axis=1)
"""


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = manifest_rows(tmp_path, planted_study(subjects=5))
    for row in rows:
        row["family"] = f"SECRET{row['subject']}"
        row["subject"] = row["subject"].replace("05", "=1+1")
    return write_manifest(tmp_path, rows)


def test_a_run_leaves_a_whole_folder_that_agrees_with_python(manifest, tmp_path, capfd):
    (tmp_path / "own.py").write_text(OWN_MODEL)
    models = "models=rr-ar,persistence,own:Last"
    assert (
        main(
            [
                "run",
                "benchmark",
                "data=study.tsv",
                models,
                "--out",
                "out",
                "refresh=never,4",
                "folds=loso",
            ]
        )
        == 0
    )
    assert capfd.readouterr().out.rstrip().endswith(str(tmp_path / "out/report.html"))

    run = open_run("out")
    written = {path.name for path in run.folder.iterdir() if not path.name.startswith(".")}
    assert (
        written
        == {*run.record["files"], "run.json"}
        >= {"benchmark.ipynb", "report.html", "scores.tsv"}
    )
    assert run.record["parameters"]["refresh"] == ["never", 4]
    assert not any(
        b"SECRET" in path.read_bytes() for path in run.folder.rglob("*") if path.is_file()
    )

    scores = pd.read_csv("out/scores.tsv", sep="\t", dtype={"subject": str})
    assert set(scores.subject) == {"01", "02", "03", "04", "'=1+1"}
    expected = (
        Benchmark(read_manifest(manifest), ["rr-ar"], refresh=[4, "never"], folds="loso")
        .run()
        .scores
    )
    np.testing.assert_allclose(scores.r[scores.model == "rr-ar"], expected.by_seed().r, atol=1e-6)
    np.testing.assert_array_equal(
        *(scores.r[scores.model == name] for name in ("persistence", "own:Last"))
    )
    np.testing.assert_allclose(run.scores.table().loc[["rr-ar"]], expected.table())
    assert run.model("rr-ar", fold=4).tr == 1

    before = (run.folder / "run.json").read_bytes()
    assert main(["run", "benchmark", "--out", "out"]) == 2
    assert "--overwrite" in capfd.readouterr().err
    assert main(["run", "benchmark", "data=absent.tsv", "--out", "out", "--overwrite"]) == 2
    assert (run.folder / "run.json").read_bytes() == before


def test_check_and_run_refuse_the_same_faults(manifest, tmp_path, capfd):
    assert main(["check", "study.tsv"]) == 0
    assert "10 runs of 5 subjects" in capfd.readouterr().out
    (tmp_path / "01_film0.npy").unlink()
    np.save(tmp_path / "film1.npy", np.ones((300, 4)))
    assert main(["check", "study.tsv"]) == 2
    checked = capfd.readouterr().err
    assert main(["run", "benchmark", "data=study.tsv", "--out", "out"]) == 2
    assert capfd.readouterr().err == checked
    assert checked.startswith("brainnb: 6 problems")
    assert not (tmp_path / "out").exists()


def test_plain_papermill_runs_the_same_notebook(manifest, tmp_path):
    parameters = {"data": "study.tsv", "models": "persistence", "refresh": 2, "out": "out"}
    papermill.execute_notebook(
        find_experiment("benchmark").path, "done.ipynb", parameters, progress_bar=False
    )
    assert open_run("out").scores.table().shape == (1, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run benchmark refersh=1", "Did you mean 'refresh'"),
        ("run benchmrk", "Did you mean 'benchmark'"),
        ("run benchmark refresh=1,soon", "a whole number or never"),
        ("run benchmark lag=1.5", "a whole number or auto"),
        ("run benchmark penalty=nan", "a number or none"),
        ("run benchmark models=rr-ar, rr-stim", "name=value"),
        ("run benchmark lag=1 lag=2", "given twice"),
        ("check absent.tsv", "does not exist"),
        ("check study.tsv models=rrar", "Did you mean 'rr-ar'"),
    ],
)
def test_a_mistake_gets_a_message(manifest, capsys, words, message):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err


def test_check_gives_the_estimate_for_a_job_beyond_memory(manifest, monkeypatch, capsys):
    monkeypatch.setenv("BRAINNB_MEMORY_GIB", "0.0002")
    assert main(["check", "study.tsv"]) == 2
    assert "This benchmark (1,500 frames" in capsys.readouterr().err


def test_list_shows_every_parameter_and_the_notebooks_defaults_are_the_librarys(capsys):
    assert main(["list"]) == main(["list", "benchmark"]) == 0
    listing, experiment = capsys.readouterr().out, find_experiment("benchmark")
    assert "hrf_simulation " in listing
    for name, default in experiment.defaults().items():
        assert name == "out" or f"  {name}=" in listing
        if name != "device" and hasattr(Benchmark, name):
            np.testing.assert_equal(default, getattr(Benchmark, name))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("a,b", ["a", "b"]), ("['a', 'b']", ["a", "b"]), ("[ab]*,film[12]", ["[ab]*", "film[12]"])],
)
def test_a_list_may_be_in_brackets_and_a_pattern_keeps_its_own(typed, meant):
    assert find_experiment("pretrain").convert({"held_out": typed})["held_out"] == meant


def test_a_table_has_no_formula_and_its_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "t.tsv", pd.DataFrame({"=a": [-0.5, "-b", None]}))
    assert (tmp_path / "t.tsv").read_text().split() == ["'=a", "-0.5", "'-b", "n/a"]


def test_a_run_never_replaces_one_of_another_experiment(tmp_path, capsys):
    (tmp_path / "run.json").write_text('{"experiment": "benchmark"}')
    assert main(["run", "regional", f"run={tmp_path}", "--out", str(tmp_path), "--overwrite"]) == 2
    assert "holds a run of benchmark" in capsys.readouterr().err


def test_paths_become_absolute_and_names_do_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("pixels", "song", "L.gii", "R.gii"):
        (tmp_path / name).mkdir()
    parameters, locate = find_experiment("representations").parameters, read_settings().locate
    for name, given, expected in [
        ("features", "pixels", "{}/pixels"),
        ("atlas", "L.gii,R.gii", "{0}/L.gii,{0}/R.gii"),
        ("data", "song", "song"),
        ("data", "hcp:song", "hcp:{}/song"),
        ("task", "song", "song"),
    ]:
        assert parameters[name].absolute(given, locate) == expected.format(tmp_path)
    models = parameters["encoders"].absolute(["pixels", "./song", "facebook/x"], locate)
    assert models == ["pixels", f"{tmp_path}/song", "facebook/x"]


def test_copying_notebooks_never_replaces_an_edited_one(tmp_path, capsys):
    assert main(["copy", "--out", str(tmp_path)]) == main(["copy", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "features.ipynb").read_bytes() == find_experiment(
        "features"
    ).path.read_bytes()
    (tmp_path / "benchmark.ipynb").write_text("mine")
    assert main(["copy", "--out", str(tmp_path)]) == 2
    assert "benchmark.ipynb would be replaced" in capsys.readouterr().err
    assert (tmp_path / "benchmark.ipynb").read_text() == "mine"


def test_help_imports_nothing_heavy():
    code = "import sys, brainnb.run.cli as c; c._parser(); print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def finish(folder, **files):
    for name, text in files.items():
        (folder.staging / name).write_text(text)
    (folder.staging / "run.json").write_text(json.dumps({"files": list(files)}))
    folder.publish()


def test_overwriting_replaces_our_files_and_no_others(tmp_path):
    finish(RunFolder(tmp_path), old="1", both="1")
    (tmp_path / "mine").write_text("keep")
    finish(RunFolder(tmp_path, overwrite=True), both="2")
    assert {p.name: p.read_text() for p in tmp_path.glob("[a-q]*")} == {"both": "2", "mine": "keep"}
    with pytest.raises(InputError, match=r"has its own mine.* new results are in"):
        finish(RunFolder(tmp_path, overwrite=True), mine="lost")
    assert (tmp_path / "mine").read_text() == "keep"


def test_a_folder_in_use_or_with_someone_elses_results_is_refused(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another run"):
        RunFolder(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(InputError, match="has its own models"):
        RunFolder(tmp_path, overwrite=True)
