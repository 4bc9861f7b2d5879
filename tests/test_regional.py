"""Response consistency and functional connectivity, against plain computations."""

import numpy as np
from helpers import planted_study
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import zscore

from brainnb import Recording, Stimulus, read_manifest
from brainnb.data.events import Event
from brainnb.evaluate.consistency import isc, leave_one_out, response_consistency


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
