"""The window sampler, the training loop, and what happens when training goes wrong."""

import math
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from helpers import manifest_rows, planted_study, scaled_parts, write_manifest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from brainnb import (
    Benchmark,
    InputError,
    Neural,
    Recording,
    Ridge,
    Stimulus,
    Study,
    open_run,
    score,
    variants,
)
from brainnb.evaluate.rollout import rollout_error
from brainnb.networks.recurrent import MLP
from brainnb.nn.batches import WindowSampler
from brainnb.nn.checkpoints import Checkpoint
from brainnb.nn.stages import Stage
from brainnb.nn.training import Task, train_stage
from brainnb.predictors.minibatch import MiniBatchRidge
from brainnb.predictors.neural import ARCHITECTURES

CPU = torch.device("cpu")
TRAIN, VALIDATION, TEST = scaled_parts(planted_study(frames=80))


@given(st.lists(st.integers(6, 120), min_size=1, max_size=4), st.integers(1, 40), st.booleans())
def test_windows_are_legal_and_the_partition_holds_each_target_once(lengths, rollout, gaps):
    film = Stimulus("film", 1.0 + np.arange(120)[:, None])
    recordings = [
        Recording(
            np.arange(frames)[:, None] + 1.0,
            tr=1,
            subject=str(n),
            stimulus=film,
            lag=2,
            censored=gaps & (np.arange(frames) % 17 == 9),
        )
        for n, frames in enumerate(lengths)
    ]
    sampler, targets = (
        WindowSampler(recordings, 3, rollout, CPU),
        [r.targets(3) for r in recordings],
    )
    drawn = sampler.draw(seed=1, epoch=2)
    assert np.bincount(drawn[:, 0]).tolist() == [math.ceil(len(own) / rollout) for own in targets]
    for owner, start in drawn:
        assert start in targets[owner]
        assert start + rollout <= lengths[owner] or start == targets[owner][0]
    batch = sampler.batch(windows := sampler.partition(), np.ones(len(windows), bool))
    valid, frames = batch.valid.bool(), batch.bold[:, 3:, 0]
    assert (frames[valid] - 1).tolist() == np.concatenate(targets).tolist()
    assert (batch.features.map(nn.Identity(), first=3)[..., 0] == frames - 2)[valid].all()


def test_windows_depend_on_the_seed_and_the_epoch():
    draw = WindowSampler(TRAIN, 8, 16, CPU).draw
    assert [np.array_equal(draw(0, 1), draw(*key)) for key in [(0, 1), (0, 2), (1, 1)]] == [
        True,
        False,
        False,
    ]


def scripted(validations, stage, loss=lambda weight: weight.sum()):
    """Train one weight, with these validation losses. Returns the log and the weight's path."""
    network, path, script = nn.Linear(1, 1, bias=False), [], iter(validations)

    def validate():
        path.append(network.weight.item())
        return next(script)

    task = Task([network], 4, lambda epoch: np.arange(4), lambda *_: loss(network.weight), validate)
    log = train_stage(network, task, stage, seed=0)
    return log, path, network.weight.item()


@pytest.mark.parametrize(
    ("validations", "warmup", "epochs", "best", "ending"),
    [
        ([3, 2, 2, 2.5, 1], 0, 4, 2, "patience"),  # a tie is no improvement
        ([1, 2, 2, 2, 2, 2], 6, 5, 1, "patience"),  # three epochs of warm-up do not count
        ([5, 6, 4, 6, 3, 6], 0, 6, 5, "budget"),
        ([2, 1, math.inf, 0], 0, 2, 2, "non-finite"),
    ],
)
def test_a_stage_ends_as_it_should_and_restores_its_best_epoch(
    validations, warmup, epochs, best, ending
):
    log, path, weight = scripted(
        validations, Stage("s", 0.1, batch=2, epochs=6, patience=2, warmup=warmup)
    )
    assert (len(log.epochs), log.best_epoch, log.ending) == (epochs, best, ending)
    assert weight == path[best - 1]


def test_the_rate_warms_up_and_then_follows_a_cosine():
    """With a constant gradient, each of Adam's steps is the learning rate."""
    stage = Stage(
        "s", 0.1, batch=4, epochs=8, weight_decay=0, schedule="cosine", warmup=4, clip=0.5
    )
    steps = -np.diff(scripted(range(8, 0, -1), stage)[1])
    cosine = (1 + np.cos(np.pi * np.arange(4) / 4)) / 2
    np.testing.assert_allclose(steps, 0.1 * np.array([0.5, 0.75, 1, *cosine]), atol=1e-6)


@pytest.fixture
def exploding(monkeypatch):
    """Make the MLP's loss NaN at the given calls. An epoch here is one call."""

    def at(calls):
        loss, count = MLP.loss, iter(range(10**6))
        monkeypatch.setattr(
            MLP, "loss", lambda *a: loss(*a) * (math.nan if next(count) in calls else 1)
        )
        return Benchmark(
            planted_study(frames=80),
            ["mlp", "rr-ar"],
            size="paper",
            seeds=[0],
            epochs=3,
            refresh=[1],
        ).run()

    return at


def test_a_non_finite_candidate_keeps_its_checkpoint_and_the_others_go_on(exploding):
    result = exploding({2})
    stages = result.steps("stages")
    assert stages.ending.tolist() == ["non-finite", "budget", "budget"]
    assert stages.best_epoch[0] == 2
    assert any("non-finite in epoch 3; epoch 2 was kept" in note for note in result.notes)
    assert result.scores.summary().r.notna().all()


def test_a_model_without_any_finite_checkpoint_fails_alone(exploding):
    result = exploding(range(99))
    assert result.scores.summary().r.isna().tolist() == [True, False]
    assert any("mlp failed" in note for note in result.notes)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_restored_model_is_the_one_with_the_lowest_validation_error(name):
    model = Neural(name, epochs=3, rollout=16).fit(TRAIN, VALIDATION)
    lowest = min(row["validation"] for row in model.details["losses"] if row["stage"] == "forecast")
    assert rollout_error(model, VALIDATION, 16, 8) == pytest.approx(lowest, rel=1e-6)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_model_learns_a_planted_response(name):
    train, validation, test = scaled_parts(planted_study(subjects=16, frames=200))
    ridge, model = (
        Ridge().fit(train, validation),
        Neural(name, epochs=8, rollout=4).fit(train, validation),
    )
    ceiling, found = (score(m, test, [4]).summary().r[0] for m in (ridge, model))
    assert found > 0.7 * ceiling


@pytest.mark.parametrize("name", ["mlp", "gru", "brainvista"])
def test_a_history_only_refit_ignores_the_stimulus(name):
    model = Neural(name, stimulus=False, epochs=2, rollout=8).fit(TRAIN, VALIDATION)
    blind = [recording.updated(stimulus=None) for recording in TEST]
    np.testing.assert_array_equal(*(score(model, test, [4]).recordings.r for test in (TEST, blind)))


def test_without_features_the_history_models_run_and_the_stimulus_models_are_left_out():
    rest = [replace(recording, stimulus=None) for recording in planted_study(frames=40)]
    result = Benchmark(rest, list(ARCHITECTURES), seeds=[0], epochs=1, refresh=[1]).run()
    assert list(result.scores.table().dropna().index) == ["mlp", "gru", "brainvista", "neuroworld"]


def test_validation_runs_need_no_stimulus():
    rest = [recording.updated(stimulus=None) for recording in VALIDATION]
    model = Neural("neuroworld", epochs=1, rollout=4).fit(TRAIN, rest)
    assert model.details["validation_mse"] == pytest.approx(rollout_error(model, rest, 4, 8))


def test_a_candidate_ends_as_it_would_if_it_shared_no_stage(monkeypatch):
    together = Neural("mlp", epochs=2, rollout=8).fit(TRAIN, VALIDATION)
    chosen = together.details["candidate"]
    assert chosen > 0
    monkeypatch.setattr(MLP, "CANDIDATES", {"small": [MLP.CANDIDATES["small"][chosen]]})
    alone = Neural("mlp", epochs=2, rollout=8).fit(TRAIN, VALIDATION)
    np.testing.assert_equal(together.arrays(), alone.arrays())


def test_a_model_too_large_for_the_machine_is_refused(monkeypatch):
    monkeypatch.setenv("BRAINNB_MEMORY_GIB", "16")
    with pytest.raises(InputError, match=r"largest model is mirage\) needs about \d\d\.\d GiB"):
        Benchmark(planted_study(), ["mlp", "mirage"], size="paper")


@pytest.mark.parametrize("name", ["gru", "neuroworld", "mirage"])
def test_a_fit_that_stops_after_every_epoch_resumes_to_the_same_weights(
    name, tmp_path, monkeypatch
):
    make = partial(Neural, name, epochs=3, rollout=16)
    expected, write = make().fit(TRAIN, VALIDATION), Checkpoint.write

    def write_and_die(checkpoint):
        write(checkpoint)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "write", write_and_die)
    epochs = {
        (row["stage"], row["learning_rate"], row["epoch"]) for row in expected.details["losses"]
    }
    for _ in epochs:
        with pytest.raises(KeyboardInterrupt):
            make(checkpoints=tmp_path).fit(TRAIN, VALIDATION)
    resumed = make(checkpoints=tmp_path).fit(TRAIN, VALIDATION)
    np.testing.assert_equal(resumed.arrays(), expected.arrays())
    assert resumed.details == expected.details
    with pytest.raises(KeyboardInterrupt):  # other data must train afresh
        make(checkpoints=tmp_path).fit(
            [TRAIN[0].updated(bold=-TRAIN[0].load()), *TRAIN[1:]], VALIDATION
        )


@pytest.fixture
def command(tmp_path):
    rng, study = np.random.default_rng(0), planted_study(frames=90)
    rows = manifest_rows(tmp_path, study)
    for row in rows:  # a second modality, so that modality dropout takes part
        np.save(tmp_path / f"audio_{row['run']}.npy", rng.normal(size=(90, 3)))
        row["features_audio"] = f"audio_{row['run']}.npy"
    options = f"data={write_manifest(tmp_path, rows)} seeds=0 lag=0 rollout=7 refresh=1,never"
    return ["-m", "brainnb", "run", "benchmark", *options.split()]


def test_a_killed_run_resumes_to_the_same_scores(command, tmp_path):
    words = [sys.executable, *command, "models=brainvista,mlp", "epochs=12", "--out"]
    process = psutil.Popen([*words, tmp_path / "killed"])
    while not list(tmp_path.glob("killed/.unfinished/.checkpoints/*forecast*")):
        assert process.poll() is None
        time.sleep(0.01)
    for member in [*process.children(recursive=True), process]:
        member.send_signal(signal.SIGKILL)
    process.wait()
    assert not (tmp_path / "killed/run.json").exists()
    for folder in ("killed", "whole"):
        subprocess.run([*words, tmp_path / folder], check=True)
    assert (tmp_path / "killed/scores.tsv").read_text() == (
        tmp_path / "whole/scores.tsv"
    ).read_text()
    assert not (tmp_path / "killed/.unfinished").exists()


@pytest.mark.slow
def test_two_processes_under_torchrun_agree_with_one(command, tmp_path, monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    words = [*command, f"models={','.join(ARCHITECTURES)}", "epochs=2", "--out"]
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    subprocess.run([sys.executable, *words, tmp_path / "one"], check=True)
    subprocess.run(
        [sys.executable, *torchrun.split(), *words, tmp_path / "two"], check=True, timeout=240
    )
    one, two = open_run(tmp_path / "one"), open_run(tmp_path / "two")
    assert {fit["numerics"]["processes"] for fit in two.record["fits"]} == {2}
    np.testing.assert_allclose(two.scores.recordings.r, one.scores.recordings.r, atol=1e-3)


def test_mini_batch_ridge_reaches_the_closed_form():
    train, validation, _ = scaled_parts(planted_study(subjects=40, frames=400))
    exact, trained = (kind(penalty=0.1).fit(train, validation) for kind in (Ridge, MiniBatchRidge))
    np.testing.assert_allclose(trained.coefficients, exact.coefficients, atol=2e-3)
    assert 0 <= trained.details["relative_gap"] < 1e-4


def test_variants_share_their_scored_frames_and_differ_in_their_setting():
    result = Benchmark(
        Study(planted_study()), variants(["rr-ar"], "context", [1, 8], ["rr-ar"]), refresh=[1]
    ).run()
    assert set(result.scores.recordings.frames) == {142}
    short, long, reference = result.scores.summary().r
    assert short != long == reference
    with pytest.raises(InputError, match="no rank to vary"):
        variants(["mlp"], "rank", [2])
