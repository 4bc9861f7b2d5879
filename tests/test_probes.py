"""The frozen probes, against scikit-learn, planted truths and shuffled labels."""

import numpy as np
import pandas as pd
import pytest
from helpers import planted_study
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.preprocessing import StandardScaler

from brainnb import Corpus, InputError, Pretraining, Recording, Stimulus, Study, read_phenotypes
from brainnb.data.events import Event
from brainnb.probes.decoding import labelled_crops
from brainnb.probes.fingerprints import identify, ranks, top_k
from brainnb.probes.nested import PENALTIES, outer_folds, ridge_probe
from brainnb.probes.traits import TraitProbe, _subject_rows, family_permutations, freeze_folds
from brainnb.probes.views import View, connectivity, freeze

QUICK = Pretraining(updates=2)


@pytest.mark.parametrize("width", [5, 60])
def test_the_probe_is_scikit_learns_ridge_with_the_penalty_that_leaving_out_groups_chooses(width):
    rng, groups = np.random.default_rng(0), np.arange(24) // 3
    x = rng.normal(3, rng.uniform(1, 5, width), (30, width))
    y = x[:24, :5].sum(axis=1, keepdims=True) + rng.normal(size=(24, 3)) * [0.5, 6, 40]
    scaled = StandardScaler().fit(x[:24]).transform(x)
    for target, found in zip(y.T, ridge_probe(x[:24], y, groups, x[24:]).T, strict=True):
        models = [Ridge(width * penalty) for penalty in PENALTIES]
        held_out = [
            cross_val_predict(m, scaled[:24], target, groups=groups, cv=LeaveOneGroupOut())
            for m in models
        ]
        best = models[np.square(held_out - target).sum(axis=1).argmin()]
        np.testing.assert_allclose(
            found, best.fit(scaled[:24], target).predict(scaled[24:]), rtol=1e-6
        )


def test_connectivity_is_numpys_correlation():
    crops = np.random.default_rng(0).normal(size=(2, 20, 5))
    np.testing.assert_allclose(
        connectivity(crops), [np.corrcoef(c.T)[np.triu_indices(5, 1)] for c in crops]
    )


@given(st.lists(st.integers(0, 9), min_size=1, max_size=20))
def test_permutations_move_whole_families(families):
    groups = np.array(families)
    orders = family_permutations(groups, 5)
    assert np.array_equal(orders[:, 0], np.arange(len(groups)))
    for order in orders.T:
        assert sorted(order) == list(range(len(groups)))
        assert np.array_equal(groups[order] == groups[order, None], groups == groups[:, None])


@given(st.integers(5, 20), st.data())
def test_outer_folds_test_each_unseen_family_once_and_no_other(families, data):
    groups = np.arange(2 * families) // 2
    unseen = groups < data.draw(st.integers(1, families))
    subjects = [str(n) for n in range(len(groups))]
    folds = outer_folds(subjects, groups, np.array(subjects)[unseen])
    assert np.array_equal(np.sum(folds, axis=0), unseen)
    assert all(set(groups[fold]).isdisjoint(groups[~fold]) for fold in folds)


def test_what_a_run_or_a_stimulus_shares_does_not_identify_anyone():
    subjects, runs = np.repeat(np.arange(10), 40), np.tile(np.repeat(np.arange(4), 10), 10)
    rng, films = np.random.default_rng(0), runs // 2
    rows = rng.normal(size=(10, 2, 50))[subjects, films] + 3 * rng.normal(size=(400, 50))
    assert (ranks(rows, subjects, runs, films) == 1).mean() < 0.2
    assert (ranks(rows, subjects, runs, np.full(400, -1)) == 1).mean() > 0.25
    assert (ranks(np.ones((400, 3)), subjects, runs, films) == 10).all()


def test_top_k_has_the_exact_interval():
    found = pd.DataFrame({"model": "fc", "seconds": 15, "candidates": 4, "rank": [1] * 12})
    assert top_k(found).low.tolist() == pytest.approx([0.025 ** (1 / 12)] * 2)
    assert top_k(found).chance.tolist() == [0.25, 0.75]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    QUICK.forecasting(Corpus.of([planted_study(subjects=10)])).save(
        folder := tmp_path_factory.mktemp("probe") / "model"
    )
    return str(folder)


def test_a_probe_never_tests_on_a_pretraining_subject_or_a_relative(checkpoint):
    study = planted_study(subjects=10)
    probed = freeze(study, QUICK, checkpoint)
    seen, (unseen, other) = probed.model.exposure.train[0], sorted(probed.tested)
    twins = Study(r.updated(family="F" if r.subject in (seen, unseen) else None) for r in study)
    assert freeze(twins, QUICK, checkpoint).tested == {other}
    stated = Study(r.updated(split="test" if r.subject == seen else "train") for r in study)
    with pytest.raises(InputError, match=f"test subjects {seen}, .* pretraining"):
        freeze(stated, QUICK, checkpoint)
    assert freeze(stated, QUICK, checkpoint, split="checkpoint").tested == probed.tested
    with pytest.raises(InputError, match="in the checkpoint's pretraining"):
        freeze(Study(r for r in study if r.subject not in probed.tested), QUICK, checkpoint)


@pytest.mark.parametrize("spell", ["sub-{}".format, "Sub-0{}".format, lambda n: n.lstrip("0")])
def test_a_subject_is_known_however_the_id_is_spelt(checkpoint, spell):
    study = planted_study(subjects=10)
    respelt = Study(r.updated(subject=spell(r.subject)) for r in study)
    unseen = freeze(study, QUICK, checkpoint).tested
    assert freeze(respelt, QUICK, checkpoint).tested == set(map(spell, unseen))


def fingerprinted(checkpoint, runs):
    """Top-1 of noise whose covariance follows a seed. `runs` has a subject, run, film and seed."""
    rng, recordings = np.random.default_rng(0), []
    for subject, run, film, seed in runs:
        bold = rng.normal(size=(120, 5)) @ np.random.default_rng(seed).normal(size=(5, 5))
        names = {"subject": f"new{subject}", "run": run, "stimulus": Stimulus(film)}
        recordings.append(Recording(bold, tr=1, **names))
    found, notes = identify(freeze(Study(recordings), QUICK, checkpoint), windows=[60])
    return top_k(found, [1]).set_index("model"), notes


def test_clips_of_one_scan_do_not_identify_each_other(checkpoint):
    runs = [
        (subject, f"MOVIE{scan}_clip-{clip}", f"{scan}{clip}", [subject, scan])
        for subject, scan, clip in np.ndindex(10, 2, 2)
    ]
    assert fingerprinted(checkpoint, runs)[0].accuracy["fc"] < 0.25


def test_names_are_shuffled_even_if_no_two_runs_are_called_alike(checkpoint):
    runs = [(subject, f"{subject}_{n}", f"{n}", subject) for subject, n in np.ndindex(12, 3)]
    accuracy = fingerprinted(checkpoint, runs)[0].accuracy
    assert accuracy["mamba"] > 0.5
    assert accuracy["shuffled labels"] < 0.25


def test_chance_counts_a_subject_who_is_only_in_the_gallery(checkpoint):
    films = {0: "AB", 1: "AB", 2: "AA"}
    runs = [(s, f"{film}{n}", film, s) for s in films for n, film in enumerate(films[s])]
    top, notes = fingerprinted(checkpoint, runs)
    assert top.chance["fc"] == pytest.approx(1 / 3)
    assert any("A0, A1 are not used as probes" in note for note in notes)


def test_the_matched_model_is_pretrained_on_the_same_runs_in_other_tokens(checkpoint):
    study = planted_study(subjects=10)
    probed = freeze(study, QUICK, checkpoint, other=planted_study(subjects=10, regions=3))
    assert probed.rival.exposure == probed.model.exposure
    assert (probed.rival.size, len(probed.rival.regions)) == (probed.model.size, 3)
    found, notes = identify(probed)
    assert set(found.model) == {
        "mamba",
        "shuffled labels",
        "mamba-mean",
        "mamba-atlas",
        "untrained",
        "fc",
        "variance",
    }
    assert any("Windows of 300 s do not fit" in note for note in notes)
    with pytest.raises(InputError, match="same runs and frames"):
        freeze(study, QUICK, checkpoint, other=planted_study(subjects=9))


def test_a_checkpoint_is_not_compared_with_a_model_of_other_runs(checkpoint):
    rest = Study(
        r.updated(run=f"rest-{r.run}", stimulus=None) for r in planted_study(subjects=10, seed=1)
    )
    with pytest.raises(InputError, match="own pretraining runs"):
        freeze(rest, QUICK, checkpoint, other=rest)


def test_the_matched_model_may_be_validated_on_runs_of_its_training_subjects():
    def part(r):
        return "test" if r.subject == "01" else "train" if r.run == "film0" else "validation"

    study = Study(r.updated(split=part(r)) for r in planted_study(subjects=3))
    probed = freeze(study, QUICK, other=study)
    assert probed.rival.losses().equals(probed.model.losses())


def predict_traits(study, traits, checkpoint=None, permutations=19):
    probe = TraitProbe(study, traits, permutations)
    return probe.predict(freeze_folds(study, QUICK, checkpoint, folds=2))


def test_traits_that_are_whole_numbers_score_as_they_do_with_a_decimal_point(checkpoint):
    study = planted_study(subjects=30, frames=40, films=1)
    ratings = pd.Series(np.random.default_rng(0).integers(1, 6, 30), [r.subject for r in study])
    traits = pd.DataFrame({"whole": ratings, "decimal": ratings.astype(float)})
    scores = predict_traits(study, traits, checkpoint)[0].set_index("trait")
    np.testing.assert_array_equal(scores.loc["whole"], scores.loc["decimal"])


def test_a_trait_that_no_pretraining_subject_has_is_cross_validated_among_the_rest(checkpoint):
    study = planted_study(subjects=44, frames=40, films=1)
    probed = freeze(study, QUICK, checkpoint)
    seen = [*probed.model.exposure.train, *probed.model.exposure.validation]
    new = sorted(probed.tested)[:24]
    alone = pd.DataFrame({"memory": np.random.default_rng(0).normal(size=24)}, new)
    scores = [
        predict_traits(study, traits, checkpoint)[0]
        for traits in (alone, alone.reindex([*seen, *new]))
    ]
    pd.testing.assert_frame_equal(*scores)


def test_a_run_that_censoring_cuts_in_two_counts_once_in_a_subjects_description():
    rng = np.random.default_rng(0)
    same, opposite = (rng.normal(size=(201, 1)) * [1, sign] for sign in (1, -1))
    same[100] = np.nan
    study = Study(Recording(x, tr=1, subject="01", run=n) for n, x in enumerate([same, opposite]))
    assert abs(_subject_rows(["01"], 64, View("fc", study, connectivity)).item()) < 1e-5


def test_too_few_subjects_for_phenotypes_are_refused_with_the_way_out(checkpoint):
    study = planted_study(subjects=30)
    traits = pd.DataFrame({"memory": np.arange(25.0)}, [f"{n:02}" for n in range(1, 26)])
    with pytest.raises(InputError, match=r"17 held-out subjects are too few.*once for each fold"):
        predict_traits(study, traits, checkpoint)
    with pytest.raises(InputError, match=r"15 held-out subjects are too few.*Add subjects"):
        TraitProbe(study, traits[:15])
    with pytest.raises(InputError, match="Spell them alike"):
        predict_traits(study, traits.rename(index="sub-{}".format))


def test_permutation_tests_of_traits_that_are_noise_hold_their_error_rate():
    study, rng = planted_study(subjects=24, frames=40, films=1), np.random.default_rng(0)
    traits = pd.DataFrame(rng.normal(size=(24, 40)), sorted({r.subject for r in study}))
    traits.iloc[0, 0] = np.nan
    scores, predictions, _ = predict_traits(study, traits, permutations=99)
    assert (scores.p <= 0.05).mean() < 0.12
    assert 0.35 < scores.p.mean() < 0.65
    assert (
        predictions.groupby(["trait", "model"]).subject.nunique().tolist() == [23] * 4 + [24] * 156
    )


def test_crops_are_balanced_and_follow_their_labels():
    bold = np.random.default_rng(0).normal(size=(200, 2))
    events = (Event(10, 20, "faces"), Event(50, 20, "faces"), Event(100, 24, "words"))
    runs = [
        Recording(bold, tr=2, subject="01", run="localiser", task="localiser", events=events),
        Recording(bold, tr=2, subject="01", run="Rest1", task="rest"),
        Recording(bold[:40], tr=2, subject="01", run="sitcom2", task="film"),
    ]
    by_event = labelled_crops(Study(runs))
    assert by_event[["label", "start", "frames"]].to_numpy().tolist() == [
        ["faces", 8, 10],
        ["words", 53, 10],
    ]
    by_name = labelled_crops(Study(runs), ["rest*:rest", "*:other"], crops_per_class=6)
    assert by_name.groupby("label").size().to_dict() == {"other": 6, "rest": 6}
    assert set(by_name.name[by_name.label == "rest"]) == {"01/Rest1"}
    assert set(labelled_crops(Study(runs), ["task"]).start) >= {8, 53}
    with pytest.raises(InputError, match="needs two classes"):
        labelled_crops(Study(runs), ["*:all"])


def test_songs_phenotypes_are_read_by_any_spelling(real_data):
    path = real_data / "song/traitscores.csv"
    found, expected = (
        read_phenotypes(path, ["working memory (pm)"]),
        pd.read_csv(path, index_col="ID"),
    )
    np.testing.assert_allclose(found.iloc[:, 0], expected["Working memory (Pm)"])
    assert read_phenotypes(path).shape == (27, 6)
    with pytest.raises(InputError, match=r"Did you mean 'working_memory_\(pm\)'"):
        read_phenotypes(path, ["working_memory_p"])
