"""A user's study on disk: what is read, what is noted and what is refused."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from films import flashes, write_media
from helpers import manifest_rows, planted_study, write_manifest

from brainnb import InputError, Reading, read_manifest
from brainnb.simulate.film import write_film

STUDY = planted_study(subjects=6, frames=100)
BOLD, FEATURES = STUDY[0].load(), STUDY[0].features()


@pytest.fixture
def rows(tmp_path):
    return manifest_rows(tmp_path, STUDY)


@pytest.fixture
def read(tmp_path, rows):
    return lambda: read_manifest(write_manifest(tmp_path, rows), Reading(context=8))


def test_a_clean_study_comes_back_as_it_was_saved(read):
    study = read()
    assert not study.notes
    assert len({r.stimulus for r in study}) == 2
    assert len(study.inputs) == 12 + 2 + 1
    for found, expected in zip(study, STUDY, strict=True):
        assert found.name == expected.name
        np.testing.assert_array_equal(found.load(), expected.load())
        np.testing.assert_array_equal(found.features(), expected.features())


def test_every_fault_is_listed_in_one_pass(tmp_path, rows, read):
    np.save(tmp_path / rows[0]["bold"], BOLD.T)
    np.save(tmp_path / rows[1]["bold"], np.where(BOLD[3, 2] == BOLD, np.nan, BOLD))
    (tmp_path / rows[2]["bold"]).write_bytes((tmp_path / rows[2]["bold"]).read_bytes()[:500])
    (tmp_path / rows[3]["bold"]).unlink()
    (tmp_path / rows[3]["bold"]).symlink_to(".git/annex/objects/xyz")
    rows[4] |= {"tr": 1000, "bold": "absent.npy"}
    np.save(tmp_path / rows[5]["bold"], BOLD[:, :4])
    np.save(tmp_path / "fast.npy", np.repeat(FEATURES, 2, axis=0))
    rows[6]["features"] = "fast.npy"
    rows[7]["bold"] = rows[8]["bold"]
    rows[9]["tr"] = "n/a"
    (tmp_path / "image.nii.gz").write_bytes(b"x")
    rows[10]["bold"] = "image.nii.gz"
    for row in rows:
        row |= {"split": "test" if row["subject"] == "06" else "train", "familly": "x"}
        row["family_id"] = "SECRET" if row["subject"] in ("05", "06") else "n/a"
        row["onsett"] = 0
    with pytest.raises(InputError) as caught:
        read()
    expected = [
        ("line 2", "01_film0.npy", "transposed"),
        ("line 3", "02_film0.npy", "frame 4, region 3"),
        ("line 4", "03_film0.npy", "truncated"),
        ("line 5", "04_film0.npy", "not downloaded"),
        ("line 6", "absent.npy", "does not exist"),
        ("line 6", "TR of 1000", "milliseconds"),
        ("line 7", "has 4 columns", "5 regions"),
        ("line 8", "(100 s)", "(200 s)", "`feature_rate` column with the value 2"),
        ("line 10", "same BOLD as study.tsv, line 9"),
        ("line 11", "no TR"),
        ("line 12", "image.nii.gz", "is an image"),
        ("Relatives straddle", "05, 06"),
        ("'onsett'", "'onset'"),
    ]
    for words in expected:
        assert any(all(word in fault for word in words) for fault in caught.value.faults), words
    assert len(caught.value.faults) == len(expected)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subject": "1"}, "leading zeros"),
        ({"subject": "sub-001"}, "leading zeros"),
        ({"run": "film1"}, "01/film1 is also on"),
        ({"subject": ""}, "no value for subject"),
        ({"tr": "1 s"}, "without a unit"),
        ({"tr": 0}, "implausible"),
        ({"tr": 1.02}, "The TR is 1.02"),
        ({"familly": "x"}, "if you mean 'family'"),
        ({"split": "holdout"}, "not train, validation or test"),
        ({"onset": 50}, "from 50 s on"),
    ],
)
def test_a_wrong_cell_is_named(rows, read, change, message):
    rows[0] |= change
    with pytest.raises(InputError, match=message):
        read()


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (FEATURES.T, "features are transposed"),
        (FEATURES * np.inf, "row 1, column 1"),
        (FEATURES[:, :3], "width of"),
    ],
)
def test_wrong_features_are_named(tmp_path, read, features, message):
    np.save(tmp_path / "film0.npy", features)
    with pytest.raises(InputError, match=message):
        read()


@pytest.mark.parametrize("with_features", [True, False])
def test_a_study_that_is_transposed_throughout_is_caught(tmp_path, rows, read, with_features):
    for number, (row, recording) in enumerate(zip(rows, STUDY, strict=True)):
        np.save(
            tmp_path / row["bold"], recording.load()[: 100 if with_features else 100 - number].T
        )
        row["features"] = row["features"] if with_features else "n/a"
    with pytest.raises(InputError, match="transposed"):
        read()


def test_the_tr_comes_from_the_manifest_then_the_sidecar(tmp_path, rows, read):
    rows[0]["tr"] = "n/a"
    (tmp_path / "01_film0.json").write_text(json.dumps({"RepetitionTime": 1.0}))
    (tmp_path / "02_film0.json").write_text(json.dumps({"RepetitionTime": 2.0}))
    study = read()
    assert {r.tr for r in study} == {1.0}
    (note,) = study.notes
    assert "line 3" in note and "2 in its sidecar" in note


def test_rate_onset_and_start_time_put_a_flash_in_its_frame(tmp_path, rows, read):
    flash = np.zeros((192, 4))
    flash[20:22] = 1  # from 10 to 11 s into the film
    np.save(tmp_path / "film0.npy", flash)
    for row, onset in zip(rows, [4, 4.5, 4.5, -2, 0, 0], strict=False):
        row |= {"feature_rate": 2, "onset": onset}
    (tmp_path / "03_film0.json").write_text(json.dumps({"StartTime": 0.5}))
    found = [{t: x for t, x in enumerate(r.features()[:, 0]) if x} for r in read()[:5]]
    assert found == [{14: 1}, {14: 0.5, 15: 0.5}, {14: 1}, {8: 1}, {10: 1}]


def test_a_clock_is_no_region_and_scrubbed_frames_are_missed(tmp_path, rows, read):
    np.save(tmp_path / rows[0]["bold"], np.column_stack([BOLD[:, :4], np.arange(100)]))
    rows[1]["bold"] = "scrubbed.csv"
    table = pd.DataFrame(STUDY[1].load()).assign(time=np.arange(100.0))
    table.drop([40, 41]).to_csv(tmp_path / "scrubbed.csv", index=False)
    with pytest.raises(InputError, match=r"(?s)rises in column 5.*time 39 to 42 at frame 41"):
        read()


def test_a_small_tail_is_trimmed_and_reported(tmp_path, read):
    np.save(tmp_path / "film0.npy", FEATURES[:96])
    study = read()
    np.testing.assert_array_equal(study[0].load(), BOLD[:96])
    assert "runs 4 frames past its stimulus" in study.notes[0]


def test_lost_and_reordered_parcels_keep_their_columns(tmp_path, rows, read):
    (tmp_path / "parcels.tsv").write_text("label\n" + "\n".join("ABCDE"))
    table = pd.DataFrame(BOLD, columns=list("ABCDE"))
    table.iloc[30] = np.nan
    table[list("EDBA")].to_csv(tmp_path / "shuffled.tsv", sep="\t", index=False, na_rep="n/a")
    rows[0]["bold"] = "shuffled.tsv"
    study = read()
    np.testing.assert_array_equal(study[0].load(), table.assign(C=0).fillna(0))
    assert study[0].dead.nonzero()[0].tolist() == [2]
    assert set(range(8, 100)) - set(study[0].targets(8)) == set(range(30, 39))
    assert "region C" in study.notes[0] and "1 frames" in study.notes[1]


def test_copies_of_a_film_are_one_stimulus_and_one_name_is_one_film(tmp_path, rows, read):
    np.save(tmp_path / "copy.npy", FEATURES)
    rows[1]["features"] = "copy.npy"
    study = read()
    assert study[1].stimulus is study[0].stimulus
    rows[0]["stimulus"] = rows[6]["stimulus"] = "film"
    with pytest.raises(InputError, match="other features than on"):
        read()


def test_a_modality_may_be_missing_and_a_run_may_have_no_stimulus(tmp_path, rows, read):
    np.save(tmp_path / "sound.npy", FEATURES[:, :2])
    for row in rows:
        row["features_video"] = row.pop("features")
        row["features_audio"] = "sound.npy" if row["run"] == "film0" else "n/a"
    rows[-1]["features_video"] = "n/a"
    study = read()
    assert [dict(study[n].stimulus.modalities) for n in (0, 6)] == [
        {"audio": 2, "video": 4},
        {"video": 4},
    ]
    assert study[-1].stimulus is None


def test_a_file_that_changes_after_its_check_is_not_used(tmp_path, rows, read):
    study = read()
    np.save(tmp_path / rows[0]["bold"], BOLD + 1)
    with pytest.raises(InputError, match="has changed"):
        study[0].load()


def test_large_features_stay_on_disk(tmp_path, rows, read):
    wide = np.random.default_rng(0).normal(size=(200, 12_000)).astype(np.float32)
    np.save(tmp_path / "film0.npy", wide)
    np.save(tmp_path / "film1.npy", -wide)
    for row in rows:
        row["feature_rate"] = 2
    read()
    tracemalloc.start()
    study = read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < wide.nbytes / 4
    np.testing.assert_allclose(study[0].features(), (wide[::2] + wide[1::2]) / 2, atol=1e-6)


def test_time_stamped_rows_hold_until_the_next(tmp_path, rows, read):
    times, values = np.array([2, 2.25, 4, 50, 99.5]), np.arange(10.0).reshape(5, 2)
    np.savez(tmp_path / "a.npz", time=times, values=values)
    pd.DataFrame({"a": values[:, 0], "Time (s)": times, "b": values[:, 1]}).to_csv(
        tmp_path / "a.csv"
    )
    for row, name in zip(rows, ["a.npz", "a.csv"] * 6, strict=True):
        row["features"] = name
    with pytest.raises(InputError, match=r"ends at 123.375 s of the run"):
        read()
    times[-1] = 90
    np.savez(tmp_path / "a.npz", time=times, values=values)
    pd.DataFrame({"a": values[:, 0], "Time (s)": times, "b": values[:, 1]}).to_csv(
        tmp_path / "a.csv"
    )
    for row in rows:
        row["onset"] = -10
    study = read()
    assert len({r.stimulus for r in study}) == 1
    features, present = study[0].stimulus.modality("features")
    assert present[:4].tolist() == [False, False, True, True]
    np.testing.assert_allclose(features[[2, 3, 4, 49, 50, 99], 0], [1.5, 2, 4, 4, 6, 8])


def test_events_are_features_with_every_kind_in_every_run(tmp_path, rows, read):
    (tmp_path / "a.tsv").write_text(
        "onset\tduration\ttrial_type\n1.5\t2\tFace\n3\t0\tbeep\n7\t1\tface\n"
    )
    (tmp_path / "b.tsv").write_text("onset\tduration\ttrial_type\tmodulation\n0\t1\thouse\t-2\n")
    for row, name in zip(rows, ["a.tsv"] * 6 + ["b.tsv"] * 6, strict=True):
        row["features"] = name
    study, expected = read(), np.zeros((2, 100, 3))
    expected[0, 3, 0], expected[0, [1, 2, 3, 7], 1], expected[1, 0, 2] = 1, [0.5, 1, 0.5, 1], -2
    np.testing.assert_allclose([study[0].features(), study[-1].features()], expected)
    (tmp_path / "b.tsv").write_text("onset\tduration\ttrial_type\n12000\t1000\thouse\n")
    with pytest.raises(InputError, match="times are in seconds"):
        read()


def test_a_silent_film_among_others_keeps_its_runs(tmp_path, rows, read):
    write_film(tmp_path / "film0.mp4", 100)
    write_media(tmp_path / "film1.mp4", flashes(np.arange(200) / 2, [30]))
    for row in rows:
        row["media"] = row.pop("features").replace(".npy", ".mp4")
    study = read()
    assert [list(r.stimulus.modalities) for r in study[5:7]] == [
        ["pixels", "spectrum", "words"],
        ["pixels"],
    ]
    assert study[6].stimulus_name == "film1.mp4" and study[6].features().sum(axis=1).argmax() == 30
    assert any("has no sound" in note for note in study.notes)
    rows[0]["tr"] = rows[1]["tr"] = 2
    with pytest.raises(InputError, match=r"film0.mp4 ends at 100 s"):
        read()


def test_arrays_beyond_memory_are_refused_before_they_are_read(tmp_path, rows, read):
    np.lib.format.open_memmap(tmp_path / "film0.npy", "w+", np.float32, (2**20, 2**18))  # sparse
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GiB"):
        read()
