"""template-ar, on real data and on planted truths of many shapes."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import planted_study, scaled_parts
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from brainnb import Benchmark, InputError, Stimulus, check_predictor, read_manifest
from brainnb.linear.own_past import own_products
from brainnb.predictors.template import TemplateAR


@pytest.mark.slow
@pytest.mark.parametrize(
    ("manifest", "at_32", "at_never"), [("films.tsv", 0.345, 0.30), ("new-film.tsv", 0.195, 0.10)]
)
def test_it_beats_ridge_on_song_at_every_interval(real_data, manifest, at_32, at_never):
    study = read_manifest(real_data / "song" / manifest)
    table = Benchmark(study, ["template-ar", "rr-ar"], lag=0).run().scores.table()
    assert (table.loc["template-ar"] >= table.loc["rr-ar"]).all()
    assert table.loc["template-ar", "32"] >= at_32
    assert table.loc["template-ar", "never"] >= at_never


@pytest.mark.parametrize("split", ["subject", "stimulus"])
def test_it_nears_the_best_possible_accuracy(split):
    """The noise is AR(1) with innovations of variance 0.25, and 0.25 / (1 - 0.8²) in all."""
    study = planted_study(frames=600, features=10, films=4, lag=2, tr=2)
    result = Benchmark(study, ["template-ar"], refresh=[1, "never"], split=split, lag=0).run()
    variance = np.mean([r.load().var(axis=0) for r in study], axis=0)
    best = [np.sqrt(1 - left / variance).mean() for left in (0.25, 0.25 / 0.36)]
    np.testing.assert_allclose(result.scores.summary().r, best, atol=0.03)


def without_features(study):
    return [replace(r, stimulus=Stimulus(r.stimulus_name)) for r in study]


def damaged(study):
    """Dead regions, censored frames, late and early onsets, short runs and a run of rest."""
    rng = np.random.default_rng(0)
    changes = [
        lambda r: replace(r, dead=np.arange(5) == 2),
        lambda r: replace(r, censored=rng.random(150) < 0.03),
        lambda r: replace(r, bold=np.vstack([r.load()[-9:], r.load()]), censored=[], onset=9),
        lambda r: replace(r, bold=r.load()[7:-5], censored=[], onset=-7),
        lambda r: replace(r, stimulus=None),
    ]
    return [changes[number % 5](r) for number, r in enumerate(study)]


@pytest.mark.parametrize(
    "study",
    [
        planted_study(subjects=3),
        planted_study(regions=1),
        planted_study(regions=120, frames=60, tr=0.72),
        planted_study(features=120, frames=50),
        without_features(planted_study()),
        damaged(planted_study(subjects=12)),
    ],
    ids=["3 subjects", "1 region", "few frames", "many features", "no features", "damaged"],
)
def test_it_keeps_the_contract_and_up_with_ridge(study):
    result = Benchmark(study, ["template-ar", "rr-ar"], refresh=[1, 8, "never"], lag=0).run()
    ours, ridge = result.scores.table().to_numpy()
    assert (ours > ridge - 0.02).all()
    model = result.models["template-ar"]
    check_predictor(model.predictor, model.prepare(result.splits[0].test))


def test_the_template_is_closer_to_the_truth_than_the_viewers_mean():
    study = planted_study(subjects=5, regions=30, frames=400, films=1)
    truth = np.mean([r.load() for r in planted_study(200, 400, 30, films=1)], axis=0)
    train, validation, _ = scaled_parts(without_features(study))
    template = TemplateAR().fit(train, validation).template(train[0].stimulus)
    mean = np.mean([r.load() for r in train], axis=0)
    ours, plain = (np.corrcoef(y.ravel(), truth.ravel())[0, 1] for y in (template, mean))
    assert ours > plain + 0.05


def test_it_says_what_it_lacks():
    with pytest.raises(InputError, match="needs validation"):
        TemplateAR().fit(scaled_parts(planted_study())[0])


@given(st.integers(1, 6), st.integers(1, 9), st.lists(st.integers(1, 20), min_size=1, max_size=3))
def test_own_products_are_those_of_the_explicit_windows(context, leads, origins):
    stretches = [np.random.default_rng(n).normal(size=(context + n, 2)) for n in origins]
    padded = [np.pad(stretch, ((0, leads - 1), (0, 0))) for stretch in stretches]
    windows = np.concatenate([sliding_window_view(x, context + leads, axis=0) for x in padded])
    expected = np.einsum("trc,trj->rcj", windows[:, :, : context + 1], windows)
    np.testing.assert_allclose(own_products(stretches, 2, context, leads), expected, atol=1e-10)
