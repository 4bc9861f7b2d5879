"""Pretraining, its splits and its files."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import manifest_rows, planted_study, write_manifest
from hypothesis import given
from hypothesis import strategies as st

from brainnb import (
    Corpus,
    DenseCohort,
    InputError,
    Pretraining,
    Recording,
    Regions,
    Stimulus,
    Study,
    build_tokenizer,
    fsaverage5,
    load_foundation,
    run_experiment,
)
from brainnb.data.response import convolve_hrf
from brainnb.foundation import pretraining
from brainnb.foundation.alignment import Alignment, ResidualFIR
from brainnb.foundation.anatomy import read_anatomy
from brainnb.foundation.crops import CropSampler
from brainnb.foundation.exposure import Exposure
from brainnb.foundation.model import scale_runs
from brainnb.foundation.sizes import SIZES
from brainnb.foundation.sources import open_anatomy, open_studies
from brainnb.linear.design import Span
from brainnb.probes.forecasts import LinearBaselines, error_table, forecast_errors, mean_errors
from brainnb.probes.retrieval import learned_delay, needs_hrf, retrieve
from brainnb.run.folder import DryRun

STUDY = planted_study(subjects=10, frames=300)
QUICK = Pretraining(updates=4)


def weights(model):
    return {name: tensor.numpy() for name, tensor in model.networks.state_dict().items()}


def film_study(delay, tr=1.0, hrf=True, subjects=8, films=4, names="s"):
    """BOLD is the features, convolved, `delay` frames later."""
    rng, recordings = np.random.default_rng(0), []
    mixing = rng.normal(size=(4, 6))
    for number in range(films):
        film = Stimulus(f"{names}-film{number}", rng.normal(size=(300, 4)))
        response = (convolve_hrf(film.features, tr) if hrf else film.features) @ mixing
        response = np.pad(response / response.std(), ((delay, 0), (0, 0)))[:300]
        for subject in range(subjects):
            bold = response + 0.7 * rng.normal(size=response.shape)
            recordings.append(
                Recording(bold, tr=tr, subject=f"{names}{subject}", run=film.name, stimulus=film)
            )
    return Study(recordings)


def test_forecasts_of_ar1_noise_approach_their_closed_form():
    study = planted_study(subjects=20, frames=400, features=1)
    rng, runs = np.random.default_rng(0), []
    for r in study:
        bold = rng.normal(size=r.bold.shape)
        for t in range(1, len(bold)):
            bold[t] = 0.8 * bold[t - 1] + 0.6 * bold[t]
        runs.append(r.updated(bold=bold))
    corpus = Corpus.of([Study(runs)])
    model = Pretraining(updates=150).forecasting(corpus)
    errors = forecast_errors(model, corpus, [LinearBaselines.fit(corpus.splits[0])])
    table, horizons = error_table(mean_errors(errors)), np.array([1, 5, 10])
    for name in ("mamba", "parcel-ar", "rr-history", "parcel-ar-c96"):
        np.testing.assert_allclose(table.loc[name], 1 - 0.8 ** (2 * horizons), atol=0.05)
    np.testing.assert_allclose(table.loc["persistence"], 2 * (1 - 0.8**horizons), atol=0.07)
    assert set(errors.condition) == {"new subject", "new stimulus", "new subject and stimulus"}


def test_every_baseline_is_scored_on_every_dataset_whatever_its_runs_length():
    corpus = Corpus.of([planted_study(subjects=5, frames=n) for n in (24, 60, 90)])
    baselines = [LinearBaselines.fit(split) for split in corpus.splits]
    errors = forecast_errors(QUICK.forecasting(corpus), corpus, baselines)
    assert errors.groupby("model").dataset.nunique().to_dict() == dict.fromkeys(
        ["mamba", "parcel-ar", "parcel-ar-c8-30", "persistence", "rr-history"], 3
    )


def test_held_out_runs_do_not_touch_either_phase():
    def train(study):
        anatomy = {
            r.subject: pd.DataFrame({"thickness": r.load()[0]}) for r in study if r.run == kept
        }
        corpus = Corpus.of([study], anatomy=anatomy)
        return QUICK.multimodal(QUICK.forecasting(corpus), corpus)

    corpus, rng = Corpus.of([STUDY]), np.random.default_rng(1)
    used, kept = corpus.part("train") + corpus.part("validation"), corpus.part("train")[0].run
    other = Stimulus(corpus.held_out[0], rng.normal(9, 9, (300, 4)))
    changed = [
        r
        if r in used
        else r.updated(
            bold=rng.normal(7, 30, r.bold.shape), stimulus=r.stimulus if r.run == kept else other
        )
        for r in STUDY
    ]
    np.testing.assert_equal(weights(train(Study(changed))), weights(train(STUDY)))


@pytest.mark.parametrize(("tr", "delay"), [(1.0, 0), (1.0, 4), (2.0, 2)])
def test_the_fir_recovers_a_planted_delay_and_windows_of_a_new_film_are_matched(tr, delay):
    corpus = Corpus.of([film_study(delay, tr)])
    model = Pretraining(updates=150).multimodal(QUICK.forecasting(corpus), corpus)
    assert learned_delay(model) == pytest.approx(delay * tr, abs=1)
    scores = retrieve(model, corpus).groupby(["model", "condition"])[["accuracy", "chance"]].mean()
    assert scores.loc["mamba"].accuracy.min() > 0.9
    assert scores.loc["elapsed time"].accuracy.mean() < 2 * scores.chance.mean()


def test_features_that_are_convolved_already_are_not_convolved_again():
    assert needs_hrf(Corpus.of([film_study(0)]))
    assert not needs_hrf(Corpus.of([film_study(0, hrf=False)]))


@given(st.floats(0.3, 4), st.integers(0, 100))
def test_the_fir_has_one_sum_and_one_mean_delay_at_every_tr(tr, seed):
    fir = ResidualFIR()
    assert fir(tr).tolist() == [1] + [0] * (len(fir(tr)) - 1)
    fir.change.data = torch.rand(9, generator=torch.Generator().manual_seed(seed))
    moments = [
        [w.sum(), (w * step * torch.arange(len(w))).sum()]
        for step in (1.0, tr)
        for w in [fir(step)]
    ]
    torch.testing.assert_close(*moments, rtol=1e-4, atol=0)


def test_the_stimulus_path_is_the_causal_hrf_of_the_projected_features():
    alignment, (run,) = (
        Alignment(5, 8, {"features": 4}),
        scale_runs(STUDY[:1], Alignment(5, 8, {"features": 4})),
    )
    run = run.updated(onset=7, lag=3)
    projected = alignment.project(torch.tensor(run.stimulus.features)).detach().numpy()
    found = alignment.stimulus(Span(run, 0, 300), 47, 107).detach()
    np.testing.assert_allclose(found, convolve_hrf(projected, 1.0)[40:100], atol=1e-5)


def test_datasets_of_different_trs_are_drawn_equally_and_train_together():
    large, small = (
        film_study(0, 0.72, subjects=10),
        film_study(0, 1.49, subjects=5, films=2, names="t"),
    )
    sampler = CropSampler([large, small], [1])
    drawn = sampler.draw(SIZES["tiny"], 1000, 0)[:, 0]
    assert (drawn < len(large)).mean() == pytest.approx(0.5, abs=0.03)
    corpus = Corpus.of([large, small], held_out=["s-film0"])
    model = QUICK.multimodal(QUICK.forecasting(corpus), corpus)
    assert {name[0] for name in retrieve(model, corpus).subject} == {"s", "t"}


def test_a_batch_continues_the_one_before_and_never_holds_a_censored_frame():
    ramp = np.arange(1.0, 1201)[:, None] * [1, 1]
    ramp[700] = np.nan
    sampler, size = CropSampler([[Recording(ramp, tr=1, subject="01")]], [1, 10]), SIZES["default"]
    for context in sampler.draw(size, 10, 0).reshape(10, 2, size.batch, 3):
        first, second = (
            sampler.chunks(own, np.ones(size.batch, bool), 256, "cpu") for own in context
        )
        assert torch.equal(first.bold[:, 256:], second.bold[:, :10])
        for own in (first, second):
            assert ((own.bold.diff(dim=1) == 1) | (own.valid[:, 1:] == 0)).all()
    assert set(sampler.draw(SIZES["demo"], 50, 0)[:, 1]) == {0, 128, 256, 384, 701, 829}


def test_the_loss_carries_its_state_from_chunk_to_chunk():
    model = QUICK.forecasting(Corpus.of([STUDY]))
    sampler = CropSampler([scale_runs(STUDY)], model.size.horizons)
    samples, weighted = sampler.draw(model.size, 1, 0), np.ones(2, bool)
    whole = sampler.chunks(samples[:2], weighted, 256, "cpu")
    expected = whole.forecast_error(
        model.backbone.forecast(model.backbone(whole.bold[:, :256])[0]), model.size.horizons
    )
    assert pretraining._Loss(model, sampler, {}).mean(samples) == pytest.approx(
        expected.item(), rel=1e-5
    )


def test_a_sweep_over_a_long_run_never_looks_ahead():
    model, bold = (
        QUICK.forecasting(Corpus.of([STUDY])),
        np.random.default_rng(0).normal(size=(700, 5)),
    )
    forecasts = model.forecast(bold)
    for frame in (100, 256, 650):
        changed = model.forecast(np.where(np.arange(700)[:, None] < frame, bold, 9))
        assert np.array_equal(changed[:frame], forecasts[:frame])
        assert (changed[frame] != forecasts[frame]).all()


@given(st.integers(8, 30), st.integers(8, 30), st.integers(0, 20))
def test_one_split_holds_for_all_datasets(first, second, shift):
    def study(subjects, tr):
        return Study(
            Recording([[0.0], [1]], tr=tr, subject=f"{n:02}", family=f"{n // 2}") for n in subjects
        )

    corpus = Corpus.of([study(range(first), 1), study(range(shift, shift + second), 2)])
    families = [{r.family for r in corpus.part(name)} for name in ("train", "validation", "test")]
    assert sum(map(len, families)) == len(set().union(*families))
    assert sum(len(corpus.part(name)) for name in ("train", "validation", "test")) == first + second


def test_one_split_holds_where_only_one_dataset_writes_sub():
    prefixed = Study(r.updated(subject=f"sub-{r.subject}") for r in STUDY[:7])
    corpus = Corpus.of([STUDY, prefixed])
    people = [{r.subject[-2:] for r in corpus.part(n)} for n in ("train", "validation", "test")]
    assert sum(map(len, people)) == 10


def test_a_checkpoint_imposes_its_split_or_is_refused():
    seen = Exposure(["01", "02", "03"], ["04"], ["film0"])
    related = Study(r.updated(family="F" if r.subject in ("01", "05") else None) for r in STUDY)
    corpus = Corpus.of([related], seen=seen)
    assert {r.subject for r in corpus.part("test")} == {"06", "07", "08", "09", "10"}
    assert corpus.held_out == ["film1"]
    stated = Study(r.updated(split="test" if r.subject == "03" else "train") for r in STUDY)
    with pytest.raises(InputError, match=r"test subjects 03, .* in the checkpoint's pretraining"):
        Corpus.of([stated], seen=seen)
    with pytest.raises(InputError, match="was pretrained on film0"):
        Corpus.of([STUDY], held_out=["FILM0"], seen=seen)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rng = np.random.default_rng(0)
    anatomy = {r.subject: pd.DataFrame({"thickness": rng.normal(size=5)}) for r in STUDY}
    corpus = Corpus.of(
        [Study((r.updated(family=f"secret{r.subject}") for r in STUDY), Regions(list("ABCDE")))],
        anatomy=anatomy,
    )
    model = QUICK.multimodal(QUICK.forecasting(corpus), corpus)
    model.save(folder := tmp_path_factory.mktemp("saved") / "model")
    return model, corpus, folder


def test_a_saved_model_scores_the_same_and_names_no_family(saved):
    model, corpus, folder = saved
    again = load_foundation(folder)
    np.testing.assert_equal(weights(again), weights(model))
    assert retrieve(again, corpus).equals(retrieve(model, corpus))
    assert again.exposure == model.exposure
    assert "secret" not in (folder / "foundation.json").read_text()


def test_a_phase_without_the_checkpoints_anatomy_says_so(saved):
    model, corpus, _ = saved
    assert not any("FiLM was off" in note for note in model.notes())
    further = QUICK.multimodal(model, replace(corpus, anatomy={}))
    assert any("FiLM was off in the multimodal phase" in note for note in further.notes())


def test_a_damaged_or_newer_model_is_refused(saved, tmp_path):
    folder = shutil.copytree(saved[2], tmp_path / "model")
    stored = json.loads((folder / "foundation.json").read_text())
    for change, message in (
        ({"format_version": 99}, "Upgrade"),
        ({"size": stored["size"] | {"width": 8}}, "damaged"),
    ):
        (folder / "foundation.json").write_text(json.dumps(stored | change))
        with pytest.raises(InputError, match=message):
            load_foundation(folder)
    with pytest.raises(InputError, match="holds no foundation model"):
        load_foundation(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_each_stored_format_still_forecasts_the_same(version):
    folder = Path(__file__).with_name("stored") / f"foundation-{version}"
    bold = np.sin(np.arange(200.0)).reshape(40, 5)
    model = load_foundation(folder)
    assert "FiLM from thickness" in model.notes()[0]
    found = model.forecast(bold, anatomy=bold[:1].T)
    np.testing.assert_allclose(found[-1], np.loadtxt(folder / "last-forecast.txt"), atol=1e-5)


def test_other_tokens_are_refused(saved):
    for study, message in (
        (Study(STUDY, Regions(list("BACDE"))), "same, in order"),
        (planted_study(regions=6), "6 regions"),
    ):
        with pytest.raises(InputError, match=message):
            saved[0].prepare(study)
    tokenizers = [build_tokenizer(*fsaverage5(), cortical=8, seed=seed) for seed in (0, 1)]
    own, other = (DenseCohort(tokens, subjects=3, frames=60).study() for tokens in tokenizers)
    model = QUICK.forecasting(Corpus.of([own]))
    assert np.array_equal(model.backbone.neighbours, tokenizers[0].neighbours(8))
    with pytest.raises(InputError, match="another tokenizer or atlas than the checkpoint"):
        model.prepare(other)


def test_an_option_goes_only_to_a_dataset_that_has_a_use_for_it():
    (study,) = open_studies("simulated-dense", task="rest")
    assert {recording.task for recording in study} == {"rest"}
    with pytest.raises(InputError, match="no use for space"):
        open_studies("simulated-dense", space="T1w")


def test_anatomy_is_joined_to_tokens_by_name(tmp_path):
    study = Study(planted_study(subjects=2), Regions(list("ABCDE")))
    (path := tmp_path / "anatomy.csv").write_text(
        "Subject;Region;Thickness\n01;C;2,5\n01;A;3\n02;B;1\n"
    )
    tables = open_anatomy(str(path), "study.tsv", [study])
    np.testing.assert_equal(tables["01"].thickness.to_numpy(), [3, np.nan, 2.5, np.nan, np.nan])
    with pytest.raises(InputError, match="has no rows for 03"):
        open_anatomy(str(path), "study.tsv", [Study(planted_study(subjects=3), study.regions)])


@pytest.mark.parametrize(
    ("labels", "cells"),
    [
        (["LH_Vis", "RH_Vis"], ["rh_vis", "LH_VIS"]),
        (["1", "1003"], ["1003.0", "1.0"]),
        ("aA", "Aa"),
    ],
)
def test_anatomy_may_have_columns_of_words_and_regions_as_spreadsheets_write_them(
    labels, cells, tmp_path
):
    path = tmp_path / "anatomy.csv"
    path.write_text("subject,side,region,area\n01,right,{},7\n01,left,{},5\n".format(*cells))
    assert read_anatomy(path, list(labels))["01"].to_dict("list") == {"area": [5, 7]}


def test_each_fault_in_a_table_of_anatomy_is_named(tmp_path):
    path = tmp_path / "anatomy.csv"
    path.write_text("subject,region,area\n01,A,1\n,B,2\n01,a,3\n01,Z,4\n01,B,5 mm\n")
    with pytest.raises(InputError) as error:
        read_anatomy(path, ["A", "B"])
    expected = ["3: the subject is missing", "4: 01 has A twice", "5: region 'Z'", "6: area is"]
    assert all(own in fault for own, fault in zip(expected, error.value.faults, strict=True))


def test_an_interrupted_phase_resumes_to_the_same_weights(tmp_path, monkeypatch):
    corpus, options = Corpus.of([STUDY]), Pretraining(updates=8, jobs=tmp_path)
    draw, turns = CropSampler.draw, []

    def interrupted(self, size, batches, *seed):
        turns.append(seed[1:])
        if turns.count((3,)) == 1 and seed[1:] == (3,):
            raise KeyboardInterrupt
        return draw(self, size, batches, *seed)

    monkeypatch.setattr(CropSampler, "draw", interrupted)
    with pytest.raises(KeyboardInterrupt):
        options.forecasting(corpus)
    resumed = options.forecasting(corpus)
    assert turns.count((1,)) == 1
    np.testing.assert_equal(
        weights(resumed), weights(replace(options, jobs=None).forecasting(corpus))
    )


def test_a_dataset_that_moves_from_training_to_validation_does_not_resume(tmp_path):
    options = replace(QUICK, jobs=tmp_path)
    a, b, c = ([scale_runs(STUDY[:1])[0].updated(subject=name)] for name in "ABC")
    for train, validation in (([a, b], [c]), ([a], [b, c])):
        options.fit(SIZES["tiny"], train, validation, STUDY.regions)
    assert len(list(tmp_path.iterdir())) == 2


def test_finished_phases_are_listed_as_done_and_not_trained_again(tmp_path, monkeypatch):
    corpus = Corpus.of([STUDY])

    def both_phases(**options):
        pretraining = Pretraining(**{"updates": 2, "jobs": tmp_path} | options)
        model = pretraining.multimodal(pretraining.forecasting(corpus), corpus)
        return model, pretraining.plan().done.tolist()

    assert both_phases(dry_run=True)[1] == [False, False]
    assert not list(tmp_path.iterdir())
    Pretraining(updates=2, jobs=tmp_path).forecasting(corpus)
    assert both_phases(dry_run=True)[1] == [True, False]
    first, _ = both_phases()
    monkeypatch.setattr("brainnb.nn.training._update", None)
    again, _ = both_phases()
    np.testing.assert_equal(weights(again), weights(first))
    assert again.phases == first.phases
    assert both_phases(dry_run=True)[1] == [True, True]
    for change in ({"seed": 1}, {"updates": 3}, {"batch": 1}, {"backend": "torch"}):
        assert both_phases(dry_run=True, **change)[1] == [False, False]


def test_a_dry_run_of_phenotypes_lists_a_backbone_for_each_fold(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINNB_MEMORY_GIB", "2")  # too little to train, but not to plan
    parameters = {"dry_run": True, "size": "scaled", "folds": 2}
    with pytest.raises(DryRun, match=r"(forecasting +scaled +64 .* False\n){2}\n2 of 2 jobs"):
        run_experiment("phenotypes", parameters, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_size_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setenv("BRAINNB_MEMORY_GIB", "0.5")
    with pytest.raises(InputError, match=r"size=scaled, batch=8 needs about"):
        Pretraining("scaled").forecasting(Corpus.of([STUDY]))


@pytest.mark.slow
def test_two_processes_under_torchrun_train_both_phases_as_one_does(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    data = write_manifest(tmp_path, manifest_rows(tmp_path, STUDY))
    words = [
        "-m",
        "brainnb",
        "run",
        "multimodal",
        f"data={data}",
        "size=demo",
        "updates=4",
        "batch=3",
        "--out",
    ]
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    subprocess.run([sys.executable, *words, tmp_path / "one"], check=True)
    subprocess.run(
        [sys.executable, *torchrun.split(), *words, tmp_path / "two"], check=True, timeout=240
    )
    one, two = load_foundation(tmp_path / "one"), load_foundation(tmp_path / "two")
    assert two.phases[1]["numerics"]["processes"] == 2
    pd.testing.assert_frame_equal(two.losses(), one.losses(), rtol=1e-4)
