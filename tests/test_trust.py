"""The checks raise what was planted and nothing else, and the tests hold their error rates."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import planted_study
from scipy import fft, signal, stats

from brainnb import Benchmark, Recording, Stimulus, read_manifest, simulate_study
from brainnb.analyses.comparisons import paired_differences, region_differences
from brainnb.analyses.trust import Trust
from brainnb.data.splits import units_of
from brainnb.evaluate.spectrum import Spectrum
from brainnb.evaluate.statistics import bootstrap_interval, fdr, sign_flip


def runs(bold, tr=1.0):
    return [Recording(own, tr=tr, subject=str(n)) for n, own in enumerate(bold)]


def noise(shape, colour=0.0, seed=0):
    return signal.lfilter([1], [1, -colour], np.random.default_rng(seed).normal(size=shape), axis=1)


def butterworth(bold, cutoff, kind, tr=1.0):
    return signal.sosfiltfilt(signal.butter(5, cutoff, kind, fs=1 / tr, output="sos"), bold, axis=1)


def trust(study, models=("rr-ar", "parcel-ar"), **options):
    return Trust(Benchmark(study, models, **{"refresh": [1, 32]} | options).run(checks=True))


def raised(checked, words):
    return sum(words in finding for finding in checked.findings)


@pytest.mark.parametrize("colour", [0, 0.8, 1])
@pytest.mark.parametrize(("frames", "tr"), [(168, 2.0), (900, 0.72)])
def test_a_filter_is_found_at_its_cutoff(frames, tr, colour):
    bold = noise((10, frames, 8), colour)
    low = Spectrum.of(runs(butterworth(bold, 0.1, "low", tr), tr))
    assert (low.low_pass, low.high_pass) == (pytest.approx(0.09, abs=0.02), None)
    high = Spectrum.of(runs(butterworth(bold, 0.01, "high", tr), tr))
    assert (high.low_pass, high.high_pass) == (None, pytest.approx(0.01, abs=0.002))


def test_unfiltered_data_show_no_filter():
    rng = np.random.default_rng(0)
    for seed in range(150):
        shape = rng.integers(1, 12), rng.integers(30, 600), rng.integers(1, 10)
        bold = noise(shape, rng.choice([0, 0.6, 0.95, 1]), seed)
        spectrum = Spectrum.of(
            runs(signal.detrend(bold, axis=1) if seed % 2 else bold, rng.uniform(0.5, 3))
        )
        assert spectrum.low_pass is spectrum.high_pass is None, seed
    simulated = Spectrum.of(simulate_study(subjects=8))
    assert simulated.low_pass is simulated.high_pass is None


def test_song_is_high_passed_and_haxby_is_not(real_data):
    import nibabel

    song = Spectrum.of(read_manifest(real_data / "song/films.tsv"))
    assert (song.low_pass, song.high_pass) == (None, pytest.approx(0.009, abs=0.0005))
    images = map(nibabel.load, sorted(real_data.glob("haxby/run*/bold_25mm.nii*")))
    haxby = Spectrum.of(runs([image.get_fdata().reshape(-1, 121).T for image in images], 2.5))
    assert haxby.low_pass is haxby.high_pass is None


def test_the_stated_score_of_filtered_noise_is_what_a_model_gets():
    cosines = fft.dct(noise((20, 600, 6)), axis=1)
    cosines[:, :36] = 0
    filtered = {
        "low-pass": butterworth(noise((20, 600, 6)), 0.1, "low"),
        "high-pass": fft.idct(cosines, axis=1),
    }
    for kind, bold in filtered.items():
        result = Benchmark(runs(bold), ["template-ar"], refresh=[1, 32]).run(checks=True)
        checked = Trust(result)
        assert raised(checked, "-pass filtered") == raised(checked, f"{kind} filtered") == 1
        np.testing.assert_allclose(checked.noise, result.scores.summary().r, atol=0.05)


def test_accuracy_by_lead_follows_the_autocorrelation_and_pooling_is_named():
    result = Benchmark(
        runs(noise((30, 1000, 10), 0.8)), ["persistence", "parcel-ar"], refresh=[32]
    ).run(checks=True)
    leads = result.scores.by_lead().query("model == 'persistence'")
    np.testing.assert_allclose(leads.r, 0.8 ** leads.lead.to_numpy(), atol=0.08)
    assert abs(result.scores.by_lead().query("model == 'parcel-ar'").r.iloc[-1]) < 0.05
    assert raised(Trust(result), "first frames after each refresh")


def test_features_that_are_only_a_clock_are_found_out():
    study, rng = planted_study(films=1), np.random.default_rng(1)
    assert not raised(trust(study), "clock")
    clock = Stimulus("film0", rng.normal(size=(150, 100)))
    assert raised(trust([replace(r, stimulus=clock) for r in study]), "clock")


def test_a_wrong_lag_and_a_seen_film_are_named():
    study = planted_study(lag=4, films=3)
    assert raised(trust(study, lag=0), "twice as well at 4")
    right = trust(study, lag=4)
    assert not raised(right, "lag in use") and raised(right, "not new stimuli")
    assert not raised(trust(study, split="stimulus"), "not new stimuli")


def test_accuracy_that_goes_with_motion_is_named():
    colours = np.linspace(0.3, 0.9, 12)
    bold = [noise((1, 200, 5), colour, seed)[0] for seed, colour in enumerate(colours)]
    for motion, expected in ((colours, 1), (np.abs(colours - 0.6), 0)):
        study = [r.updated(motion=own) for r, own in zip(runs(bold), motion, strict=True)]
        assert raised(trust(study, folds=2), "head motion") == expected


def test_a_model_that_failed_is_not_compared():
    scores = (
        Benchmark(planted_study(), ["rr-ar", "persistence"], refresh=[1, 8], folds=2).run().scores
    )
    for table in (scores.recordings, scores.regions):
        table.loc[0, "r"] = np.nan
    assert paired_differences(scores, "rr-ar").p.isna().tolist() == [True, False]
    assert (
        region_differences(scores, "rr-ar", "persistence").p.isna().tolist()
        == [True] * 5 + [False] * 5
    )


def test_the_true_response_scores_the_noise_ceiling():
    table = trust(planted_study(subjects=20, frames=500), ["rr-stim"]).ceiling_table()
    assert table.loc["rr-stim", "share of isc"] == pytest.approx(1, abs=0.04)


def test_families_count_once_and_too_few_are_named():
    study = planted_study(subjects=10)
    enough = trust(study, folds=2)
    assert not raised(enough, "Too few") and enough.differences.p.eq(2 / 1024).all()
    twins = trust([replace(r, family=str(int(r.subject) % 5)) for r in study], folds=5)
    assert raised(twins, "Too few") and twins.differences[["p", "low", "q"]].isna().all(axis=None)


def test_differences_are_paired_on_the_runs_that_both_models_cover():
    study = [replace(r, stimulus=None) if r.run == "film1" else r for r in planted_study()]
    scores = Benchmark(study, ["rr-ar", "group-mean"], refresh=[1], folds=2).run().scores
    shared = scores.recordings.query("run == 'film0'").groupby("model", observed=True).r.mean()
    found = paired_differences(scores, "rr-ar", units_of(study)).difference[0]
    assert found == pytest.approx(shared["rr-ar"] - shared["group-mean"])
    assert region_differences(scores, "rr-ar", "group-mean").empty


def test_a_map_finds_the_regions_that_differ():
    study = [
        replace(r, bold=np.hstack([r.load(), noise((1, 150, 5), seed=n)[0]]), dead=[])
        for n, r in enumerate(planted_study(subjects=12))
    ]
    found = trust(study, ["rr-stim", "persistence"], folds=2, refresh=[32]).region_differences
    assert (found.significant > 0.3).tolist() == [True] * 5 + [False] * 5


def test_the_sign_flip_test_agrees_with_scipy():
    values = np.random.default_rng(0).normal(0.4, 1, (9, 5))
    expected = stats.permutation_test((values,), np.mean, permutation_type="samples").pvalue
    np.testing.assert_allclose(sign_flip(values, range(9)), expected)


@pytest.mark.parametrize(("families", "size"), [(6, 1), (12, 1), (30, 1), (10, 3)])
def test_on_null_data_the_tests_hold_their_error_rates(families, size):
    rng, units = np.random.default_rng(0), np.repeat(np.arange(families), size)
    # Relatives are alike, and so are the 20 regions of each of 200 maps.
    values = rng.normal(size=(families, 200, 20)) + rng.normal(size=(families, 200, 1))
    values = (values[units] + rng.normal(0, 0.5, (len(units), 200, 20))).reshape(len(units), -1)
    p = sign_flip(values, units)
    assert 0.02 < np.mean(p <= 0.05) < 0.065
    assert np.mean([(fdr(own) <= 0.05).any() for own in p.reshape(200, 20)]) < 0.07
    low, high = np.array([bootstrap_interval(own, units) for own in values.T[::20]]).T
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.99
    if size > 1:
        assert np.mean(sign_flip(values, range(len(units))) <= 0.05) > 0.15
