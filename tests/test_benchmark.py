"""The whole protocol, on real data and on planted truths."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import planted_study

from brainnb import (
    Benchmark,
    InputError,
    Persistence,
    Recording,
    Ridge,
    Scaling,
    Stimulus,
    read_manifest,
    simulate_study,
)
from brainnb.core.arrays import LazyArray

# From an independent, plain float64 implementation, at H = 1, 4, 32, 96 and never.
SONG = {
    "films.tsv": {
        "rr-stim": [0.1748] * 5,
        "rr-ar": [0.6629, 0.4786, 0.2401, 0.1967, 0.1720],
        "rr-history": [0.6613, 0.4676, 0.1762, 0.1015, 0.0247],
        "group-mean": [0.2826] * 5,
    },
    "new-film.tsv": {
        "rr-stim": [0.0944] * 5,
        "rr-ar": [0.6515, 0.4481, 0.1671, 0.1175, 0.0851],
        "rr-history": [0.6538, 0.4545, 0.1685, 0.1043, 0.0286],
    },
}


@pytest.mark.parametrize("manifest", SONG)
def test_song_matches_the_reference_values(real_data, manifest):
    study = read_manifest(real_data / "song" / manifest)
    result = Benchmark(study, list(SONG["films.tsv"]), refresh=[1, 4, 32, 96, "never"], lag=0).run()
    assert list(result.scores.table().index) == list(SONG[manifest])
    np.testing.assert_allclose(result.scores.table(), list(SONG[manifest].values()), atol=1e-4)
    assert {fit["penalty"] for fit in result.fits if "penalty" in fit} == {0.1}
    assert any("group-mean is left out" in note for note in result.notes) == (
        manifest != "films.tsv"
    )


def test_the_automatic_lag_predicts_a_new_real_film(real_data):
    result = Benchmark(
        read_manifest(real_data / "song/new-film.tsv"), ["rr-stim"], refresh=[1]
    ).run()
    assert result.scores.summary().r[0] >= 0.08


@pytest.mark.parametrize(
    ("lag", "tr", "features", "frames"),
    [
        (0, 1, 4, 150),
        (5, 1, 4, 150),
        (3, 2, 4, 150),
        (9, 0.72, 20, 150),
        (4, 1, 400, 150),
        (2, 1, 4, 5000),
    ],
)
def test_the_automatic_lag_is_the_planted_one(lag, tr, features, frames):
    """With 400 features, every lag could memorise the 300 frames of film."""
    study = planted_study(lag=lag, tr=tr, features=features, frames=frames)
    assert Benchmark(study, ["rr-stim"], refresh=[1]).run().folds[0]["lag"] == lag


def test_a_lag_that_the_recordings_carry_is_kept():
    study = [recording.with_lag(2) for recording in planted_study(lag=5)]
    assert Benchmark(study, ["rr-stim"], refresh=[1]).run().folds[0]["lag"] == 2
    with pytest.raises(InputError, match="already has a lag"):
        Benchmark(study, lag=3)


def test_ridge_reaches_the_best_possible_accuracy_and_noise_scores_nothing():
    """The planted response has a variance of about 1 and the noise of 0.25 / (1 - 0.8²)."""
    study = planted_study(frames=1500, features=30)
    table = Benchmark(study, ["rr-stim"], refresh=[1]).run().scores.table()
    response = np.mean([r.load() for r in study[:8]], axis=0).var(axis=0) - 0.25 / 0.36 / 8
    assert table.iloc[0, 0] == pytest.approx(
        np.sqrt(response / (response + 0.25 / 0.36)).mean(), abs=0.02
    )
    rng = np.random.default_rng(0)
    noise = [replace(r, bold=rng.normal(size=r.bold.shape)) for r in study]
    assert Benchmark(noise).run().scores.summary().r.abs().max() < 0.03


@pytest.mark.parametrize(("split", "folds"), [("subject", 4), ("subject", "loso"), ("stimulus", 3)])
def test_folds_give_each_subject_one_score(split, folds):
    result = Benchmark(
        planted_study(films=3), ["rr-ar"], refresh=[4], split=split, folds=folds
    ).run()
    scores = result.scores.by_seed()
    assert sorted(scores.subject) == [f"{n:02}" for n in range(1, 9)]
    assert set(scores.recordings) == {3}
    assert any("not new people" in note for note in result.notes) == (split == "stimulus")


def test_a_study_without_features_runs_the_models_that_need_none():
    result = Benchmark([replace(r, stimulus=None) for r in planted_study()], refresh=[1, 8]).run()
    table = result.scores.table()
    assert list(table.index) == ["template-ar", "rr-ar", "rr-history", "parcel-ar", "persistence"]
    np.testing.assert_allclose(table.loc["rr-ar"], table.loc["rr-history"])
    assert sum("is left out" in note for note in result.notes) == 2


def test_group_mean_on_some_runs_is_marked_as_not_comparable():
    study = [replace(r, stimulus=None) if r.run == "film1" else r for r in planted_study()]
    result = Benchmark(study, ["group-mean", "rr-ar"], refresh=[1]).run()
    assert "group-mean is scored on only 2 of the 4 test runs" in result.notes[0]


class Noisy(Persistence):
    def __init__(self, seed):
        self.scale = seed

    def forecast(self, history, stimulus):
        return super().forecast(history, stimulus) + self.scale * stimulus.features()[..., :1]


def test_own_models_plug_in_and_only_random_ones_repeat_for_seeds(tmp_path):
    models = {"mine": Noisy, "short": partial(Ridge, context=2)}
    result = Benchmark(planted_study(), models, refresh=[1], seeds=[1, 5]).run(save_to=tmp_path)
    assert [(fit["model"], fit["seed"]) for fit in result.fits] == [
        ("mine", 1),
        ("mine", 5),
        ("short", 0),
    ]
    assert result.models["short"].predictor.coefficients.shape == (2 * 5 + 4, 5)
    assert [path.name for path in tmp_path.iterdir()] == ["short_fold-0_seed-0"]


def test_all_wrong_options_are_reported_together():
    with pytest.raises(InputError) as caught:
        Benchmark(
            planted_study(),
            ["rr_ar", "no.module:X"],
            refresh=[0],
            context=0,
            lag=-1,
            folds=99,
            device="tpu",
        )
    assert len(caught.value.faults) == 7
    assert "Did you mean 'rr-ar'" in str(caught.value)


def test_a_job_beyond_memory_is_refused_without_reading_any_bold():
    def unread():
        raise AssertionError("read")

    film = Stimulus("film", np.zeros((5000, 10)))
    study = [
        Recording(LazyArray((5000, 20_000), unread), tr=1, subject=str(n), stimulus=film)
        for n in range(60)
    ]
    with pytest.raises(InputError, match=r"needs about [\d,]{3,}\.\d GiB of memory"):
        Benchmark(study)


def test_features_scaled_onto_disk_give_the_same_scores(monkeypatch):
    def scores():
        result = Benchmark(planted_study(), ["template-ar", "rr-ar"], refresh=[4]).run(checks=True)
        return [
            outcome.scores.summary().r[0] for outcome in result.outcomes.values() if outcome.scores
        ]

    in_memory, study = scores(), planted_study()
    monkeypatch.setattr("brainnb.data.scaling.MOST_HELD_VALUES", 0)
    assert isinstance(Scaling.fit(study).apply(study)[0].stimulus.stored, LazyArray)
    assert scores() == in_memory


@pytest.mark.parametrize(("room", "solvers"), [(2**40, 6), (0, 10)])
def test_ridges_that_share_a_solver_score_as_they_do_alone(monkeypatch, room, solvers):
    study = simulate_study(subjects=8)
    models = ["rr-ar-rank2", "rr-ar", "rr-ar-rank5", "rr-ar-banded", "rr-history"]
    options = {"refresh": [1, 8], "folds": 2, "lag": 3}
    alone = [Benchmark(study, [name], **options).run().scores.table() for name in models]
    made, make = [], Ridge._solver
    monkeypatch.setattr(Ridge, "_solver", lambda *given: made.append(1) or make(*given))
    monkeypatch.setattr("brainnb.analyses.work.free_memory", lambda device: room)
    together = Benchmark(study, models, **options).run()
    np.testing.assert_array_equal(together.scores.table(), np.vstack(alone))
    assert len(made) == solvers
    assert together.models["rr-ar"].predictor.shared is None
