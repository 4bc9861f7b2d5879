"""Banded, region-wise and delayed ridge, against himalaya."""

import numpy as np
import pytest
from himalaya.kernel_ridge import WeightedKernelRidge
from himalaya.ridge import GroupRidgeCV
from himalaya.ridge import Ridge as Reference

from brainnb import Benchmark, InputError, Recording, Stimulus, load_model, make_splits
from brainnb.linear.solvers import DualSolver, GramSolver, SpanSolver
from brainnb.predictors.banded import BandedRidge

PENALTIES = {"history": 0.3, "video": 0.01, "audio": 5.0}
CONTEXT, REGIONS = 2, 4


def watchers(subjects, frames, audio, films=1, delays=(0,)):
    """Regions follow the video ever more weakly, and ignore the audio."""
    rng, recordings = np.random.default_rng(0), []
    mixing = rng.normal(size=(len(delays), 3, REGIONS)) * [1, 0.5, 0.1, 0]
    for name in map(str, range(films)):
        parts = {"video": rng.normal(size=(frames, 3)), "audio": rng.normal(size=(frames, audio))}
        film = Stimulus.from_modalities(name, parts)
        response = sum(
            np.roll(parts["video"], d, 0) @ m for d, m in zip(delays, mixing, strict=True)
        )
        recordings += [
            Recording(
                response + rng.normal(size=response.shape),
                tr=1,
                subject=str(n),
                run=name,
                stimulus=film,
            )
            for n in range(subjects)
        ]
    return recordings


def explicit(recordings):
    """The centred history, video and audio columns, and the targets."""
    rows = [
        np.hstack([r.load()[:-2], r.load()[1:-1], r.features()[2:], r.load()[2:]])
        for r in recordings
    ]
    centred = np.vstack(rows) - np.vstack(rows).mean(axis=0)
    return np.split(centred[:, :-REGIONS], [8, 11], axis=1), centred[:, -REGIONS:]


@pytest.mark.parametrize(
    ("shape", "solver"),
    [((3, 80, 6), GramSolver), ((5, 40, 90), SpanSolver), ((1, 40, 90), DualSolver)],
)
def test_fixed_penalties_give_himalayas_coefficients(shape, solver):
    train, factors = watchers(*shape), np.array([1, 10, 0.1, 10])
    ours = BandedRidge(penalties=PENALTIES, factors=factors, context=CONTEXT).fit(train)
    assert type(ours.prepare(train)) is solver
    bands, y = explicit(train)
    weights = 1 / (len(y) * np.outer(list(PENALTIES.values()), factors))
    reference = WeightedKernelRidge(
        deltas=np.log(weights),
        kernels="precomputed",
        solver_params={"max_iter": 2000, "tol": 1e-12},
    )
    dual = reference.fit(np.stack([x @ x.T for x in bands]), y).dual_coef_
    expected = np.vstack([x.T @ dual * own for x, own in zip(bands, weights, strict=True)])
    np.testing.assert_allclose(ours.coefficients, expected, atol=1e-6)


def test_the_search_predicts_a_new_film_as_well_as_himalayas():
    train, validation, test = ([r] for r in watchers(1, 300, 100, films=3))
    ours = BandedRidge(history=False, regionwise=True, context=CONTEXT).fit(train, validation)
    (_, *bands), y = explicit(train + validation)
    (_, *new), measured = explicit(test)
    cv = [(np.arange(298), np.arange(298, 596))]
    options = {"alphas": np.logspace(-2, 6, 17), "n_iter": 20, "progress_bar": False}
    theirs = GroupRidgeCV("input", solver_params=options, cv=cv, random_state=0).fit(bands, y)
    plain = Reference(alpha=100).fit(np.hstack(bands)[:298], y[:298])
    predictions = (
        np.hstack(new) @ ours.coefficients,
        theirs.predict(new),
        plain.predict(np.hstack(new)),
    )
    banded, peer, single = (np.mean((p - measured) ** 2) for p in predictions)
    assert banded < 1.02 * peer and banded < 0.9 * single
    assert ours.details["region_factors"][3] > ours.details["region_factors"][0]


def test_delays_give_himalayas_coefficients_and_are_saved(tmp_path):
    study = watchers(5, 120, 2, delays=(1, 3))
    options = {"refresh": [1], "lag": 0, "delays": [1, 3], "penalty": 0.1, "context": 3}
    result = Benchmark(study, ["rr-stim"], **options).run(tmp_path)
    model, split = load_model(tmp_path / "rr-stim_fold-0_seed-0"), make_splits(study)[0]
    scaled = model.scaling.apply(split.train)
    video, audio = np.split(scaled[0].features().astype(float), [3], axis=1)
    x = np.tile(np.hstack([video[2:-1], video[:-3], audio[2:-1], audio[:-3]]), (len(scaled), 1))
    y = np.vstack([r.load()[3:] for r in scaled], dtype=float)
    reference = Reference(alpha=0.1 * len(y), fit_intercept=True).fit(x, y)
    np.testing.assert_allclose(model.predictor.coefficients, reference.coef_, atol=1e-8)
    np.testing.assert_allclose(
        model.score(split.test, [1]).recordings.r, result.scores.recordings.r
    )


def test_wrong_penalties_are_refused():
    with pytest.raises(InputError, match="history, video, audio"):
        BandedRidge(penalties={"video": 1}).fit(watchers(2, 40, 2))
    with pytest.raises(InputError, match="above 0"):
        BandedRidge(factors=[0])
