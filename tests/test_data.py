"""Recordings, alignment, splits and scaling."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from helpers import planted_study
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from brainnb import InputError, Recording, Scaling, Stimulus, Study, bin_average, make_splits
from brainnb.data.fingerprint import digest

NOISE = np.random.default_rng(0).normal(size=(40, 3))


@dataclass
class Huber:
    width: float


@dataclass
class Tukey:
    width: float


def test_a_users_settings_of_two_classes_never_share_a_key():
    assert digest(Huber(1.0)) != digest(Tukey(1.0))


def test_a_lag_neither_wraps_nor_applies_twice():
    film = Stimulus("film", np.arange(1.0, 41)[:, None])
    lagged = Recording(NOISE, tr=1, subject="a", stimulus=film, onset=1).with_lag(2)
    assert lagged.features()[:5, 0].tolist() == [0, 0, 0, 1, 2]
    np.testing.assert_array_equal(lagged.with_lag(2).features(), lagged.features())
    with pytest.raises(InputError, match="already has a lag"):
        lagged.with_lag(3)


def test_a_recording_is_frozen_but_the_callers_array_is_not():
    bold = NOISE.copy()
    with pytest.raises(ValueError, match="read-only"):
        Recording(bold, tr=1, subject="a").bold[0] = 0
    assert bold.flags.writeable


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bold": NOISE[:, 0]}, "frames x regions"),
        ({"bold": np.where(NOISE[4, 1] == NOISE, np.inf, NOISE)}, "frame 5, region 2"),
        ({"bold": np.ones((9, 2))}, "no signal"),
        ({"tr": 1490}, "write 1.49"),
        ({"censored": [3, 4]}, "mask of 40 booleans"),
        ({"scored": (0, 41)}, "scored range"),
        ({"stimulus": NOISE}, "Stimulus"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        Recording(**{"bold": NOISE, "tr": 1, "subject": "a"} | change)


def test_a_study_shares_equal_stimuli_and_refuses_what_cannot_be_pooled():
    first, second = (
        Recording(NOISE, tr=1, subject=s, stimulus=Stimulus("film", NOISE.copy())) for s in "ab"
    )
    assert len({recording.stimulus for recording in Study([first, second])}) == 1
    odd = [
        first,
        replace(first, tr=2),
        replace(second, stimulus=Stimulus("long", np.ones((80, 2)))),
    ]
    with pytest.raises(InputError) as caught:
        Study(odd)
    for cause in ("more than once", "The TR is 2", "width of 'features'", "has 80 rows"):
        assert cause in str(caught.value)


@given(
    st.integers(1, 40), st.sampled_from([1, 2, 10, 25]), st.integers(50, 300), st.integers(-24, 24)
)
def test_bin_average_is_the_mean_on_a_fine_grid(rows, rate, tr, start):
    """Times are in hundredths of a second, on which every edge falls."""
    features = np.random.default_rng(rows).normal(size=(rows + 10, 2))
    fine = np.repeat(features, 100 // rate, axis=0)
    expected = [fine[max(t, 0) : t + tr].mean(axis=0) for t in range(start, len(fine), tr)]
    np.testing.assert_allclose(
        bin_average(features, rate, tr / 100, start / 100), expected, atol=1e-7
    )


def cohort(family_sizes):
    return [
        Recording(
            NOISE,
            tr=1,
            subject=f"{family}.{n}",
            family=f"F{family}",
            run=film,
            stimulus=Stimulus(film),
        )
        for family, size in enumerate(family_sizes)
        for n in range(size)
        for film in "wxyz"
    ]


@given(
    st.lists(st.integers(1, 3), min_size=5, max_size=12),
    st.sampled_from(["auto", "subject", "family", "stimulus"]),
    st.sampled_from([1, 2, 4, "loso"]),
    st.integers(0, 9),
)
def test_no_group_straddles_a_split_and_folds_test_each_run_once(sizes, by, folds, seed):
    recordings, by = cohort(sizes), "subject" if folds == "loso" else by
    splits = make_splits(recordings, by, folds, seed)
    for split in splits:
        groups = [
            {r.run if by == "stimulus" else r.family for r in part} for part in vars(split).values()
        ]
        assert all(groups)
        assert sum(map(len, groups)) == len(set.union(*groups))
    tested = [r.name for split in splits for r in split.test]
    assert folds == 1 or sorted(tested) == sorted(r.name for r in recordings)
    assert tested == [
        r.name for s in make_splits(recordings[::-1], by, folds, seed) for r in s.test
    ]


def test_the_holdout_is_70_10_20():
    (split,) = make_splits(cohort([1] * 50))
    assert [len(part) // 4 for part in vars(split).values()] == [35, 5, 10]
    assert list(split.overlap().values()) == [10, 0, 4, 4, 10, 0]


def assigned(part_of):
    return [r.updated(split=part_of(r)) for r in cohort([2, 1, 1, 1])]


@pytest.mark.parametrize(
    ("part_of", "message"),
    [
        (lambda r: "test" if r.subject == "0.1" else "train", "Relatives straddle"),
        (
            lambda r: {"0.1": "validation", "1.0": "test"}.get(r.subject, "train"),
            "Relatives straddle",
        ),
        (lambda r: "test" if r.name == "1.0/x" else "train", "1.0 is in the test set and also"),
        (lambda r: {"1.0": "test", "2.0": "train"}.get(r.subject), "Fill in all or none"),
        (lambda r: "train", "no test runs"),
    ],
)
def test_a_stated_split_that_leaks_is_refused_without_naming_the_family(part_of, message):
    with pytest.raises(InputError, match=message) as caught:
        make_splits(assigned(part_of))
    assert "F0" not in str(caught.value)


def test_a_stated_split_may_hold_out_a_film_and_gets_a_validation_set():
    (split,) = make_splits(assigned(lambda r: "test" if r.run == "z" else "train"))
    assert [len({r.run for r in part}) for part in vars(split).values()] == [2, 1, 1]


def test_scaling_matches_scikit_learn_on_training_data_with_each_film_once():
    study = planted_study(subjects=3, films=3)
    train, test = [*study[:3], study[3]], study[-1]
    scaled = Scaling.fit(train, zscore_runs=False).apply([test])[0]
    bold = StandardScaler().fit(np.vstack([r.load() for r in train]))
    features = StandardScaler().fit(np.vstack([study[0].features(), study[3].features()]))
    np.testing.assert_allclose(scaled.load(), bold.transform(test.load()), atol=1e-5)
    np.testing.assert_allclose(scaled.features(), features.transform(test.features()), atol=1e-5)


def test_a_region_that_varies_only_in_frames_censored_later_scales_to_zero():
    bold = NOISE.copy()
    bold[1:, 0] = 5
    recording = Recording(bold, tr=1, subject="a").updated(censored=np.arange(40) == 0)
    assert not Scaling.fit([recording]).apply([recording])[0].load()[:, 0].any()


def test_what_is_missing_or_unshown_stays_out_of_the_statistics_and_becomes_zero():
    audio = np.vstack([NOISE[:30, :1] + 5, np.full((10, 1), 1e6)])
    film = Stimulus.from_modalities("film", {"video": NOISE[:20] + 9, "audio": audio})
    bold = 1000 + NOISE[:30]
    bold[7], bold[:, 2] = np.nan, np.nan
    train = Recording(bold, tr=1, subject="a", stimulus=film)
    silent = replace(train, stimulus=Stimulus.from_modalities("silent", {"audio": audio[:30]}))
    for zscore_runs in (True, False):
        first, second = Scaling.fit([train], zscore_runs).apply([train, silent])
        for values in (
            first.features()[:20, :3],
            first.features()[:, 3:],
            np.delete(first.load(), 7, 0)[:, :2],
        ):
            np.testing.assert_allclose([values.mean(0) + 1, values.std(0)], 1, atol=1e-5)
        for missing in (
            first.features()[20:, :3],
            second.features()[:, :3],
            first.load()[7],
            first.load()[:, 2],
        ):
            assert not missing.any()
        np.testing.assert_array_equal(second.features()[:, 3], first.features()[:, 3])
