"""Response consistency and functional connectivity, against plain computations."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import manifest_rows, planted_study, write_manifest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr, zscore

from brainnb import InputError, Recording, Stimulus, open_run, read_manifest, run_experiment
from brainnb.analyses.regional import history_gain, paired_consistency
from brainnb.data.events import Event
from brainnb.evaluate.connectivity import connectivity
from brainnb.evaluate.consistency import isc, leave_one_out, response_consistency
from brainnb.run.replay import Replay


def plain_isc(groups):
    """Groups of `(subjects, samples, regions)`, one correlation at a time."""
    means = []
    for group in groups:
        z = zscore(np.asarray(group, float), axis=1)
        r = [
            [np.corrcoef(a, b)[0, 1] for a, b in zip(own.T, others.T, strict=True)]
            for n, own in enumerate(z)
            for others in [np.delete(z, n, axis=0).mean(axis=0)]
        ]
        means.append(np.arctanh(r).mean(axis=0))
    return np.tanh(np.mean(means, axis=0))


def films_of(recordings):
    names = {r.stimulus_name for r in recordings}
    return [[r.load() for r in recordings if r.stimulus_name == name] for name in names]


@given(st.integers(2, 6), st.integers(1, 3), st.integers(0, 1000))
def test_isc_is_plain_leave_one_out(subjects, films, seed):
    study = planted_study(subjects, frames=30, films=films, seed=seed)
    np.testing.assert_allclose(isc(study), plain_isc(films_of(study)), atol=1e-10)


def test_isc_on_real_films_is_plain_leave_one_out(real_data):
    train = [r for r in read_manifest(real_data / "song/films.tsv") if r.split == "train"]
    np.testing.assert_allclose(isc(train), plain_isc(films_of(train)), atol=1e-8)


def test_isc_aligns_onsets_and_counts_a_second_viewing_once():
    study = planted_study(4, films=1)
    late = [
        r.updated(
            bold=np.pad(r.load(), ((n, 0), (0, 0))), onset=n, censored=np.zeros(150 + n, bool)
        )
        for n, r in enumerate(study)
    ]
    np.testing.assert_allclose(isc([*late, study[0].updated(run="again")]), isc(study))


def test_gaps_and_constant_responses_are_left_out():
    responses = np.random.default_rng(0).normal(size=(2, 40, 3))
    responses[0, :10], responses[1, :, 2] = np.nan, 7
    expected = np.corrcoef(responses[:, 10:, 0])[0, 1]
    r = leave_one_out(responses)
    np.testing.assert_allclose(r[:, 0], expected)
    assert np.isnan(r[:, 2]).all()


def test_videos_in_another_order_are_compared_by_their_pattern():
    rng, patterns, scans = np.random.default_rng(0), [], []
    shared = rng.normal(size=(12, 3))
    for subject in "abcd":
        bold, order = rng.normal(size=(110, 3)), rng.permutation(np.tile(np.arange(12), 2))
        onsets = 4 * np.arange(24)
        for after_onset in (1, 2):
            bold[onsets + 3 + after_onset] += shared[order]
        sampled = (bold[onsets + 4] + bold[onsets + 5]) / 2
        patterns.append([sampled[order == video].mean(axis=0) for video in range(12)])
        events = [Event(t, 3, None, f"{v}.mp4") for t, v in zip(onsets, order, strict=True)]
        events += [Event(100, 1, None, "0.mp4"), Event(100, 3)]  # too short, and no video
        own = {"subject": subject, "stimulus": Stimulus(subject), "events": tuple(events)}
        scans.append(Recording(bold, tr=1, lag=3, **own))
    values, kind = response_consistency(scans)
    np.testing.assert_allclose(values, plain_isc([patterns]))
    assert kind.startswith("event") and values.min() > 0.5


def plain_fc(runs):
    upper = np.triu_indices(runs[0].shape[1], 1)
    return np.mean([np.arctanh(np.corrcoef(run.T)[upper]) for run in runs], axis=0)


@given(st.integers(2, 4), st.integers(1, 3), st.integers(1, 2), st.integers(0, 1000))
def test_fc_is_averaged_over_runs_then_seeds_then_subjects(subjects, seeds, runs, random):
    rng = np.random.default_rng(random)
    measured = rng.normal(size=(subjects, runs, 30, 5))
    predicted = measured[:, None] + rng.normal(size=(subjects, seeds, runs, 30, 5))
    found = connectivity(
        (str(s), seed, predicted[s, seed, run], measured[s, run])
        for s, seed, run in np.ndindex(predicted.shape[:3])
    )
    z = np.array([[plain_fc(own) for own in subject] for subject in predicted])
    similarity = [
        np.mean([np.corrcoef(np.tanh([own, plain_fc(truth)]))[0, 1] for own in subject])
        for subject, truth in zip(z, measured, strict=True)
    ]
    np.testing.assert_allclose(found.subjects.similarity, similarity, atol=1e-5)
    np.testing.assert_allclose(found.mean, np.tanh(z.mean(axis=(0, 1))), atol=1e-6)
    np.testing.assert_allclose(found.variability, z.mean(axis=1).std(axis=0, ddof=1), atol=1e-6)


def test_constant_regions_are_left_out_of_fc_and_a_divergence_fails():
    measured = np.random.default_rng(0).normal(size=(30, 5))
    flat, diverged = measured * [1, 1, 1, 1, 0], measured * [1, 1, 1, 1, np.inf]
    found = connectivity(
        [("a", 0, flat, measured), ("b", 0, measured, measured), ("b", 0, diverged, measured)]
    )
    np.testing.assert_allclose(found.subjects.similarity, [1, np.nan])
    assert found.subjects.left_out[0] == 4 and np.isnan(found.mean).all()


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    """A finished benchmark with three folds, and its study."""
    folder, study = tmp_path_factory.mktemp("folds"), planted_study(subjects=7)
    options = {
        "data": write_manifest(folder, manifest_rows(folder, study)),
        "folds": 3,
        "refresh": "4,32",
        "lag": 0,
    }
    return run_experiment("benchmark", options | {"models": "rr-ar,rr-stim"}, folder / "run"), study


def test_each_test_subject_is_paired_with_the_isc_of_their_folds_training_subjects(folds):
    run, study = folds
    replay = Replay(run)
    expected = [
        plain_isc(films_of([r for r in study if r.subject in fold["train"]]))
        for fold in run.record["folds"]
        for _ in fold["test"]
    ]
    found = paired_consistency(run.scores, replay.consistency()[0], study.regions)
    np.testing.assert_allclose(found, np.mean(expected, axis=0), atol=1e-6)
    assert sorted(replay.connectivity(4)[1]["rr-ar"].subjects.subject) == sorted(
        {r.subject for r in study}
    )


def test_a_gain_needs_both_models(folds):
    with pytest.raises(InputError, match="Choose from: rr-ar, rr-stim"):
        history_gain(folds[0].scores, "gru")


def test_changed_data_are_refused(folds, tmp_path):
    run, _ = folds
    other = write_manifest(tmp_path, manifest_rows(tmp_path, planted_study(subjects=7, seed=1)))
    with pytest.raises(InputError, match="changed after the benchmark"):
        Replay(run, str(other)).consistency()
    unchecked = open_run(run.folder)
    unchecked.record["inputs"] = {}
    with pytest.raises(InputError, match="now scores"):
        Replay(unchecked, str(other)).connectivity(4)


@pytest.mark.slow
def test_on_real_films_sight_and_hearing_stand_out(real_data, tmp_path):
    options = {
        "data": real_data / "song/films.tsv",
        "lag": 0,
        "models": "rr-ar,rr-stim",
        "refresh": "32,96",
    }
    surfaces = [
        real_data / f"fslr32k/S1200.{side}.midthickness_MSMAll.32k_fs_LR.surf.gii" for side in "LR"
    ]
    options = {
        "run": run_experiment("benchmark", options, tmp_path / "benchmark").folder,
        "atlas": real_data / "schaefer/Schaefer2018_7Networks_200.32k.L.label.gii",
        **dict(zip(("left", "right"), surfaces, strict=True)),
    }
    folder = run_experiment("regional", options, tmp_path / "regional").folder
    assert "choropleth" in json.dumps(json.loads((folder / "regional.ipynb").read_text()))
    regions = (
        pd.read_csv(folder / "by_region.tsv", sep="\t").query("refresh == 96").set_index("region")
    )
    names = pd.read_csv(real_data / "song/parcels.tsv", sep="\t", index_col="label").label_17network
    visual, auditory = (
        names.index[names.str.contains(n)] for n in ("VisCent", "SomMotB_Aud|TempPar")
    )
    ranks = regions[["rr-ar", "consistency"]].rank(pct=True)
    assert (ranks.loc[visual].median() > 0.8).all() and (ranks.loc[auditory].median() > 0.8).all()
    reported = pd.read_csv(folder / "consistency.tsv", sep="\t").query(
        "data == 'this run' and H == 96"
    )
    assert reported.gain.item() == pytest.approx(
        spearmanr(regions.consistency, regions.gain)[0], abs=1e-4
    )
    fc = pd.read_csv(folder / "fc_similarity.tsv", sep="\t").groupby("model").similarity.mean()
    assert fc["rr-ar"] > fc["rr-stim"] + 0.1
