"""Rollouts, correlations and their aggregation, against plain loops and SciPy."""

import numpy as np
import pytest
from helpers import planted_study, scaled_parts
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr

from brainnb import GroupMean, InputError, Persistence, Recording, Ridge, Scores, Stimulus, score
from brainnb.evaluate import rollout
from brainnb.evaluate.metrics import Target
from brainnb.evaluate.refresh import REFRESH, block_origins
from brainnb.evaluate.rollout import roll_out, rollout_error


def plain_rollout(ridge, recording, interval):
    bold, features, predicted, since = recording.load(), recording.features(), [], np.inf
    targets, history = set(recording.targets(8)), None
    for t in range(min(targets), recording.n_frames):
        if t in targets and (history is None or (interval != "never" and since >= interval)):
            history, since = bold[t - 8 : t], 0
        frame = (
            np.concatenate([history.ravel(), features[t]]) @ ridge.coefficients + ridge.intercept
        )
        history, since = np.vstack([history[1:], frame]), since + 1
        predicted += [frame] * (t in targets)
    return np.array(predicted)


@pytest.mark.parametrize("batch_values", [3000, rollout.BATCH_VALUES])
@pytest.mark.parametrize("rank", [None, 2])
def test_shared_prefixes_give_what_each_interval_gives_alone(monkeypatch, batch_values, rank):
    monkeypatch.setattr(rollout, "BATCH_VALUES", batch_values)
    train, _, test = scaled_parts(planted_study(frames=230))
    ridge = Ridge(penalty=0.01, rank=rank).fit(train)
    censored = np.isin(np.arange(230), [3, 50, 51, 120])
    test = [
        test[0],
        test[1].updated(censored=censored),
        test[2].updated(scored=(20, 201), lag=2, onset=1),
    ]
    for forecast in roll_out(ridge, test, REFRESH):
        for interval in REFRESH:
            expected = plain_rollout(ridge, forecast.recording, interval)
            np.testing.assert_allclose(forecast.predicted(interval), expected, atol=1e-5)


def test_the_papers_example_of_refreshing():
    """With H = 4, frames 1-8 predict 9-12, and frames 5-12 predict 13-16."""
    counting = Recording(np.arange(1.0, 19)[:, None], tr=1, subject="a")
    (forecast,) = roll_out(Persistence(), [counting], [4, "never"])
    assert forecast.measured.ravel().tolist() == list(range(9, 19))
    assert forecast.predicted(4).ravel().tolist() == [8] * 4 + [12] * 4 + [16] * 2
    assert forecast.predicted("never").ravel().tolist() == [8] * 10


@given(st.sets(st.integers(0, 200), min_size=1), st.integers(1, 50))
def test_no_lead_exceeds_the_interval_and_no_refresh_comes_early(frames, interval):
    targets = np.array(sorted(frames))
    origins = block_origins(targets, interval)
    assert ((targets >= origins) & (targets < origins + interval)).all()
    assert (np.diff(np.unique(origins)) >= interval).all()
    assert frames.issuperset(origins)


def test_validation_error_is_a_global_mean_over_live_regions():
    rng = np.random.default_rng(0)
    short, long = rng.normal(0, 5, (12, 2)), rng.normal(size=(100, 2))
    short[:, 1] = np.nan
    recordings = [Recording(bold, tr=1, subject=str(len(bold))) for bold in (short, long)]
    steps = np.concatenate([np.diff(bold[7:], axis=0).ravel() for bold in (short, long)])
    assert rollout_error(Persistence(), recordings, 1, 8) == pytest.approx(np.nanmean(steps**2))


@given(st.integers(3, 200), st.integers(0, 99), st.sampled_from([1e-12, 1.0, 1e9]))
def test_correlation_matches_scipy_in_any_units(frames, seed, unit):
    measured, predicted = unit * np.random.default_rng(seed).normal(5, 1, (2, frames, 3))
    expected = pearsonr(measured, predicted, axis=0).statistic
    np.testing.assert_allclose(Target(measured).correlate(predicted), expected, atol=1e-9)


def test_constant_targets_are_left_out_and_constant_predictions_score_zero():
    wave = np.sin(np.arange(40.0))
    rounding = np.float32(0.7) + np.spacing(np.float32(0.7)) * (wave > 0)
    target = Target(np.column_stack([wave, np.full(40, 0.1), wave, wave]))
    assert target.valid.tolist() == [True, False, True, True]
    np.testing.assert_allclose(
        target.correlate(np.column_stack([-wave, wave, 0 * wave, rounding])), [-1, 0, 0]
    )


class Diverges(Persistence):
    def forecast(self, history, stimulus):
        predicted = super().forecast(history, stimulus)
        predicted[history[:, -1, 0] > 500, 10:, 0] = np.inf
        return predicted


def test_a_failure_in_one_region_of_one_run_reaches_every_mean():
    recordings = list(planted_study(subjects=3))
    recordings[0] = recordings[0].updated(bold=recordings[0].load() + 1000)
    scores = score(Diverges(), recordings, [4, 32])
    assert scores.by_seed().status.tolist() == ["ok"] * 3 + ["non-finite", "ok", "ok"]
    assert scores.summary()[["r", "sd"]].isna().to_numpy().tolist() == [[False] * 2, [True] * 2]
    assert scores.by_region().r.isna().sum() == 1
    assert "failed" in repr(scores)
    assert rollout_error(Diverges(), recordings, 32, 8) == np.inf


def test_means_go_region_recording_seed_subject_with_equal_weights():
    rng = np.random.default_rng(0)

    def run(subject, name, frames):
        bold = rng.normal(size=(frames, 3)).cumsum(axis=0)
        bold[:, 0] *= name != "short"
        return Recording(bold, tr=1, subject=subject, run=name)

    def plain(recording):
        bold = recording.load()[:, ~recording.dead]
        return pearsonr(bold[7:-1], bold[8:], axis=0).statistic.mean()

    seeds = [[run("a", "short", 15), run("a", "long", 400), run("b", "only", 30)] for _ in range(2)]
    scores = Scores.concat(
        [score(Persistence(), runs, [1], seed=n) for n, runs in enumerate(seeds)]
    )
    r = np.array([[plain(recording) for recording in runs] for runs in seeds])
    subjects = [r[:, :2].mean(), r[:, 2].mean()]
    np.testing.assert_allclose(scores.by_subject().r, subjects, atol=1e-6)
    expected = [np.mean(subjects), np.std(subjects, ddof=1), 2]
    np.testing.assert_allclose(
        scores.summary()[["r", "sd", "subjects"]].iloc[0], expected, atol=1e-6
    )


def test_group_mean_goes_by_stimulus_time_and_skips_what_is_missing():
    rng = np.random.default_rng(0)
    response, film = rng.normal(size=(60, 2)), Stimulus("film")

    def viewer(name, onset, offset):
        bold = np.vstack([rng.normal(size=(onset, 2)), response + offset])
        return Recording(bold, tr=1, subject=name, stimulus=film, onset=onset, lag=3)

    gappy = viewer("c", 2, 0.0).load().copy()
    gappy[20], gappy[:, 1] = np.nan, np.nan
    train = [
        viewer("a", 0, 1),
        viewer("b", 5, -1),
        Recording(gappy, tr=1, subject="c", stimulus=film, onset=2),
    ]
    model = GroupMean().fit(train)
    (forecast,) = roll_out(model, [viewer("d", 10, 7)], [1])
    np.testing.assert_allclose(forecast.predicted(1), response, atol=1e-6)
    assert not model.covers(train[0].updated(stimulus=Stimulus("other")))


def test_a_forecast_of_the_wrong_shape_is_refused():
    class OneFrame:
        def forecast(self, history, stimulus):
            return history[:, -1:]

    with pytest.raises(InputError, match="expected blocks x steps x regions"):
        score(OneFrame(), planted_study(subjects=1), [4])
