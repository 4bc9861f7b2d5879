"""The presets, on generated trees in the real layouts around the real metadata."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
from films import flashes, write_media
from nibabel import cifti2, gifti

from brainnb import (
    Benchmark,
    InputError,
    Reading,
    Recording,
    hcp_structure,
    make_splits,
    open_study,
    read_atlas,
    read_phenotypes,
)
from brainnb.data.splits import proportional_parts
from brainnb.datasets import song
from brainnb.datasets.hcp import CONDITIONS
from brainnb.datasets.hcp_movies import CLIPS, FILMS, SECOND_VERSION
from brainnb.datasets.song_checksums import BOLD_SHA256
from brainnb.run.cli import main

RNG = np.random.default_rng(0)
CORTEX = cifti2.BrainModelAxis.from_surface(
    np.arange(3), 3, "CortexLeft"
) + cifti2.BrainModelAxis.from_surface(np.arange(3), 3, "CortexRight")
MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
MOVIE_FRAMES = dict(zip(FILMS, (921, 918, 915, 901), strict=True))


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_image(path, values):
    """Six columns, as CIFTI or as a NIfTI volume with a header TR of 1."""
    values = np.asarray(values, np.float32)
    if path.name.endswith(("dtseries.nii", "dscalar.nii")):
        nibabel.Cifti2Image(values, (cifti2.SeriesAxis(0, 1, len(values)), CORTEX)).to_filename(
            made(path)
        )
    else:
        nibabel.Nifti1Image(values.T[None, None], np.eye(4)).to_filename(made(path))
    return str(path)


def noise(frames):
    return RNG.normal(size=(frames, 6))


@pytest.fixture
def atlases(tmp_path):
    return {
        kind: write_image(tmp_path / name, [[1, 1, 2, 3, 3, 4]])
        for kind, name in (("surface", "a.dtseries.nii"), ("volume", "a.nii"))
    }


def hcp_folder(root, subject, run):
    return root / subject / "MNINonLinear/Results" / run


def benchmarked(study, models=("rr-ar", "rr-stim")):
    return Benchmark(study, models, refresh=[1, "never"]).run()


def test_the_clip_times_and_film_versions_are_the_published_ones(real_data):
    published = pd.read_csv(real_data / "hcp7t-meta/videoclip_tr_lookup.csv")
    ours = [(start, end) for clips in CLIPS.values() for _, start, end in clips]
    np.testing.assert_allclose(ours, published[["start_tr", "stop_tr"]], atol=1e-4)
    assert (
        set(
            pd.read_csv(
                real_data / "hcp7t-meta/HCP_7T_movie_V2_ReleasedSubjs.csv", dtype=str
            ).Subject
        )
        == SECOND_VERSION
    )


@pytest.fixture
def hcp(tmp_path, real_data):
    """BOLD follows the first feature of the version that each subject saw, three frames later."""
    first, second = (
        pd.read_csv(
            real_data / f"hcp7t-meta/HCP_7T_movie_V{n}_ReleasedSubjs.csv", dtype=str
        ).Subject
        for n in (1, 2)
    )
    subjects = [*first[:7], *second[:3]]
    for run, film in FILMS.items():
        versions = {}
        for ending in ("", "_v2"):
            np.save(
                made(tmp_path / f"features/{film}{ending}.npy"),
                features := RNG.normal(size=(2 * MOVIE_FRAMES[run], 3)),
            )
            versions[ending] = np.roll(features[:, 0].reshape(-1, 2).mean(axis=1), 3)[:, None]
        for subject in subjects:
            stem = hcp_folder(tmp_path / "HCP", subject, f"tfMRI_{run}") / f"tfMRI_{run}"
            bold = (
                9000 + versions["_v2" * (subject in set(second))] + 0.1 * noise(MOVIE_FRAMES[run])
            )
            for ending in ("_Atlas_MSMAll_hp2000_clean.dtseries.nii", "_hp2000_clean.nii.gz"):
                write_image(stem.with_name(stem.name + ending), bold)
            stem.with_name(f"{stem.name}_Atlas_1.6mm_MSMAll_hp2000_clean.dtseries.nii").write_text(
                "a look-alike"
            )
            np.savetxt(
                stem.with_name("Movement_Regressors.txt"), RNG.normal(0, 0.02, (len(bold), 12))
            )
    pd.DataFrame({"Subject": subjects, "Family_ID": [f"SECRET{n // 2}" for n in range(10)]}).to_csv(
        tmp_path / "restricted.csv"
    )
    return {
        "data": f"hcp:{tmp_path / 'HCP'}",
        "features": tmp_path / "features",
        "families": tmp_path / "restricted.csv",
    }


@pytest.mark.parametrize("kind", ["surface", "volume"])
def test_hcp_movies_have_the_papers_clips(hcp, atlases, kind):
    study = open_study(**hcp, atlas=atlases[kind])
    own = [r for r in study if r.subject == study[0].subject]
    frames = {r.stimulus_name: len(r.targets(8)) for r in own}
    assert (len(study), len(own), len(frames), round(sum(frames.values()) / 60, 1)) == (
        180,
        18,
        15,
        49.4,
    )
    assert {r.onset for r in own} == {20}
    assert frames["two-men"] == 245  # frames 20 to 264
    result = benchmarked(study)
    assert result.scores.table().loc["rr-stim", "never"] > 0.95
    assert [result.folds[0][key] for key in ("lag", "test_families", "test_families_seen")] == [
        3,
        1,
        0,
    ]
    assert not result.models["rr-ar"].scaling.zscore_runs


def test_hcp_from_the_command_line_writes_no_family(hcp, atlases, tmp_path, real_data):
    options = hcp | {
        "atlas": atlases["surface"],
        "timing": real_data / "hcp7t-meta/videoclip_tr_lookup.csv",
        "censor": 0.3,
    }
    assert (
        main(
            [
                "run",
                "benchmark",
                *(f"{k}={v}" for k, v in options.items()),
                "--out",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    assert (tmp_path / "out/tokenizer/tokenizer.json").exists()
    assert not any(
        b"SECRET" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()
    )


def test_hcp_leaves_out_incomplete_subjects_and_refuses_mixed_releases(hcp, atlases, tmp_path):
    files = sorted((tmp_path / "HCP").glob("*/*/*/*/*_Atlas_MSMAll_hp2000_clean.dtseries.nii"))
    files[0].unlink()
    study = open_study(hcp["data"], atlas=atlases["surface"])
    assert len(study) == 9 * 18
    for words in ("1 subjects lack a run", "relatives may straddle", "used for the first too"):
        assert any(words in note for note in study.notes)
    for file in files[4:8]:
        file.rename(str(file).replace("_clean.", "_clean_rclean_tclean."))
    with pytest.raises(InputError, match="mixes releases"):
        open_study(hcp["data"], atlas=atlases["surface"])


def test_154_subjects_split_107_15_32():
    parts = proportional_parts(
        [Recording(noise(5), tr=1, subject=str(n)) for n in range(154)], (107, 15, 32)
    )
    assert pd.Series(parts).value_counts().to_dict() == {"train": 107, "validation": 15, "test": 32}


@pytest.mark.parametrize(
    ("name", "runs", "tr"),
    [
        (
            "hcp-rest-7t",
            ["rfMRI_REST1_7T_PA", "rfMRI_REST2_7T_AP", "rfMRI_REST3_7T_PA", "rfMRI_REST4_7T_AP"],
            1,
        ),
        (
            "hcp-rest-3t",
            ["rfMRI_REST1_LR", "rfMRI_REST1_RL", "rfMRI_REST2_LR", "rfMRI_REST2_RL"],
            0.72,
        ),
        (
            "hcp-tasks",
            [f"tfMRI_{task}_{side}" for task in CONDITIONS for side in ("LR", "RL")],
            0.72,
        ),
    ],
)
def test_hcp_rest_and_tasks(tmp_path, atlases, name, runs, tr):
    for subject in "1234":
        for run in runs:
            folder = hcp_folder(tmp_path, subject, run)
            write_image(
                folder / f"{run}_Atlas_MSMAll_hp2000_clean_rclean_tclean.dtseries.nii",
                noise(60 + int(subject)),
            )
            for number, condition in enumerate(CONDITIONS.get(run.split("_")[1], ())):
                made(folder / f"EVs/{condition}.txt").write_text(
                    "" if number == 1 else f"{number}.5\t12\t1\n"
                )
    study = open_study(f"{name}:{tmp_path}", atlas=atlases["surface"])
    assert (len(study), study.tr) == (4 * len(runs), tr)
    assert [event[:3] for event in study[0].events] == [(0.5, 12, "fear")] * (name == "hcp-tasks")
    assert len(benchmarked(study, ["rr-ar"]).scores.by_subject()) == 2


def test_the_hcp_demo_takes_24_subjects_from_separate_families(tmp_path, atlases):
    for subject in range(100, 130):
        for run in (f"rfMRI_REST{n}_7T_{way}" for n, way in enumerate(("PA", "AP") * 2, 1)):
            name = f"{run}_Atlas_MSMAll_hp2000_clean.dtseries.nii"
            write_image(hcp_folder(tmp_path, str(subject), run) / name, noise(20))
    families = tmp_path / "restricted.csv"
    families.write_text(
        "Subject,Family_ID\n" + "".join(f"{n},F{n // 3}\n" for n in range(100, 130))
    )
    study = open_study(f"hcp-demo:{tmp_path}", atlas=atlases["surface"], families=families)
    train, test = ([r for r in study if r.split == part] for part in ("train", "test"))
    assert (len(train), len(test)) == (64, 32)
    assert not {r.family for r in train} & {r.family for r in test}
    assert Benchmark(study, ["persistence"]).splits[0].validation
    with pytest.raises(InputError, match="cortical surface only"):
        open_study(f"hcp-demo:{tmp_path}", atlas=atlases["volume"], families=families)


def test_hcp_finds_each_version_of_its_films(hcp, atlases, tmp_path):
    for run, film in FILMS.items():
        for folder, ending, flash in (("Pre_20140821", "", 30), ("Post_20140821", "_v2", 40)):
            frames = flashes([0, flash, flash + 1, MOVIE_FRAMES[run] - 0.04], [flash])
            write_media(made(tmp_path / f"HCP/movies/{folder}_version/{film}{ending}.mp4"), frames)
    study = open_study(hcp["data"], atlas=atlases["surface"], encoders="pixels")
    peaks = {r.subject in SECOND_VERSION: r.features()[:, 0].argmax() for r in study[::18]}
    assert peaks == {False: 30, True: 40}
    next(tmp_path.rglob("*HO2_v2.mp4")).unlink()
    with pytest.raises(InputError, match="no film called 7T_MOVIE4_HO2_v2"):
        open_study(hcp["data"], atlas=atlases["surface"], encoders="pixels")


@pytest.mark.parametrize(
    ("task", "segment", "film"),
    [("friends", "s01e01a", "s1/friends_s01e01a"), ("movie10", "bourne01", "bourne/bourne01")],
)
def test_algonauts_finds_its_films_and_transcripts(tmp_path, real_data, task, segment, film):
    with h5py.File(
        made(tmp_path / f"fmri/sub-01/func/sub-01_task-{task}_parcel-1000Par7Net_bold.h5"), "w"
    ) as file:
        file[f"ses-001_task-{segment}"] = RNG.normal(size=(20, 1000))
    path = made(tmp_path / f"stimuli/movies/{task}/{film}.mkv")
    write_media(path, flashes(np.arange(60) / 2, [15]))
    words = made(tmp_path / f"stimuli/transcripts/{task}/{path.parent.name}/{task}_{segment}.tsv")
    shutil.copyfile(real_data / "algonauts2025-meta/transcript_example.tsv", words)
    stimulus = open_study(f"algonauts:{tmp_path}", encoders="basic")[0].stimulus
    assert stimulus.modality("pixels")[0][:, 0].argmax() == 10  # 15 s at a TR of 1.49 s
    assert np.flatnonzero(stimulus.modality("words")[0].any(axis=1)).tolist() == [1, 2, 3, 4]


def test_hcp_structure_and_phenotypes(tmp_path, atlases):
    folder = tmp_path / "7/MNINonLinear/fsaverage_LR32k"
    write_image(folder / "7.MyelinMap_MSMAll.32k_fs_LR.dscalar.nii", [[1, 3, 4, 5, 7, 8]])
    triangle = np.float32([[0, 0, 0], [3, 0, 0], [0, 2, 0]]), np.int32([[0, 1, 2]])
    for side, level in (("L", 2), ("R", 3)):
        for name in ("thickness", "sulc"):
            gifti.GiftiImage(
                darrays=[gifti.GiftiDataArray(np.full(3, level, np.float32))]
            ).to_filename(folder / f"7.{side}.{name}.32k_fs_LR.shape.gii")
        arrays = [
            gifti.GiftiDataArray(*pair)
            for pair in zip(triangle, ("pointset", "triangle"), strict=True)
        ]
        gifti.GiftiImage(darrays=arrays).to_filename(
            folder / f"7.{side}.midthickness.32k_fs_LR.surf.gii"
        )
    table = hcp_structure(tmp_path, "7", read_atlas(atlases["surface"]))
    assert table.to_dict("list") == {
        "thickness": [2, 2, 3, 3],
        "sulc": [2, 2, 3, 3],
        "myelin": [2, 4, 6, 8],
        "area": [1] * 4,
    }
    (tmp_path / "traits.csv").write_text("Subject,Age,PMAT24_A_CR\n007,22-25,17\n008,36+,\n")
    np.testing.assert_equal(
        read_phenotypes(tmp_path / "traits.csv", ["PMAT24_A_CR"]).PMAT24_A_CR.to_dict(),
        {"007": 17, "008": np.nan},
    )


def test_bold_moments_has_the_papers_folds(tmp_path, atlases, real_data):
    meta, root = real_data / "bold-moments-meta", tmp_path / "ds005165"
    for events in meta.glob("sub-*/*/func/*_events.tsv"):
        shutil.copyfile(events, made(root / events.relative_to(meta)))
    confounds = pd.read_csv(next(meta.rglob("sub-02*confounds_timeseries.tsv")), sep="\t")[
        [*MOTION, "rot_x_derivative1", "csf"]
    ]
    for name in (meta / "paths_versionB_task-test.txt").read_text().split():
        if name.endswith("preproc_bold.nii.gz"):
            write_image(root / name, noise(268))
            shutil.copyfile(
                next(meta.rglob("*desc-preproc_bold.json")), root / name.replace(".nii.gz", ".json")
            )
        elif name.endswith("confounds_timeseries.tsv"):
            confounds.to_csv(made(root / name), sep="\t", index=False, na_rep="n/a")
    for video in range(1001, 1103):
        np.save(
            made(tmp_path / f"features/{video}.npy"),
            np.column_stack([np.full(6, video), np.arange(6) / 2]),
        )
    study = open_study(
        f"bold-moments:{root}", atlas=atlases["volume"], features=tmp_path / "features"
    )
    splits = make_splits(study)
    assert [[len(part) for part in vars(split).values()] for split in splits] == [[88, 8, 24]] * 5
    assert {r.subject for r in splits[1].test} == {"sub-02", "sub-07"}
    # The first video starts at 4.002 s; frames 3 and 4 are 1.248 and 2.998 s into it.
    np.testing.assert_allclose(
        study[0].features()[2:6], [[0, 0], [1074, 1.248], [1074, 2.5], [1069, 0.746]], atol=1e-4
    )
    result = benchmarked(study)
    assert (set(result.scores.recordings.frames), study.tr) == ({257}, 1.75)
    assert {(fold["lag"], fold["test_stimuli_seen"]) for fold in result.folds} == {(3, 1)}


def test_algonauts_has_the_papers_records(tmp_path, real_data):
    paths = (real_data / "algonauts2025-meta/paths.txt").read_text()
    segments = {
        task: re.findall(rf"/{task}_((?!s07)\w+)\.tsv", paths) for task in ("friends", "movie10")
    }
    absent = {"sub-02": {"s05e20a"}, "sub-05": {"s04e01a", "s04e01b", "s04e13b"}}
    for name in re.findall(r"fmri/\S+_bold\.h5", paths):
        with h5py.File(made(tmp_path / name), "w") as file:
            for segment in set(segments[re.search(r"task-([a-z0-9]+)", name)[1]]) - absent.get(
                name[5:11], set()
            ):
                for repeat in (
                    ("_run-1", "_run-2") if segment.startswith(("life", "figures")) else ("",)
                ):
                    file[f"ses-{RNG.integers(99):03}_task-{segment}{repeat}"] = RNG.normal(
                        size=(16, 1000)
                    ).astype(np.float16)
    study = open_study(f"algonauts:{tmp_path}")
    assert (len(study), len({r.stimulus_name for r in study}), study.tr) == (4 * 348, 331, 1.49)
    for split in make_splits(study):
        assert (len(split.test), len(split.train) + len(split.validation)) == (348, 1044)
        assert len(split.validation) == pytest.approx(117, abs=6)
        assert not {r.run[:6] for r in split.train} & {r.run[:6] for r in split.validation}
    benchmark = Benchmark(study, ["group-mean", "parcel-ar"], refresh=[1], penalty=1)
    assert (benchmark.lag, benchmark.rollout, benchmark.zscore_runs) == (3, 92, False)
    assert set(benchmark.run().scores.recordings.frames) == {16 - 3 - 8}


def write_fmriprep_run(root, stem, ending, tr):
    folder = root.joinpath(*re.findall(r"(?:sub|ses)-[^_]+", stem), "func")
    write_image(folder / f"{stem}_{ending}", noise(60))
    (folder / f"{stem}_{ending.split('.')[0]}.json").write_text(json.dumps({"RepetitionTime": tr}))
    pd.DataFrame(noise(60) / 100, columns=MOTION).to_csv(
        folder / f"{stem}_desc-confounds_timeseries.tsv", sep="\t", index=False
    )


def test_cneuromod_leaves_out_one_season_at_a_time(tmp_path, atlases):
    tasks = [
        f"s0{season}e0{episode}{part}"
        for season in (1, 2, 3)
        for episode in (1, 2)
        for part in "ab"
    ]
    for subject in ("01", "02"):
        for session, task in enumerate([*tasks, "s01e01a"]):  # one segment was scanned twice
            write_fmriprep_run(
                tmp_path,
                f"sub-{subject}_ses-{session:03}_task-{task}",
                "space-fsLR_den-91k_bold.dtseries.nii",
                1.49,
            )
            np.save(made(tmp_path / f"features/{task}.video.npy"), RNG.normal(size=(179, 2)))
    study = open_study(
        f"cneuromod:{tmp_path}", atlas=atlases["surface"], features=tmp_path / "features"
    )
    splits = make_splits(study)
    assert [{r.task[:3] for r in split.test} for split in splits] == [{"s01"}, {"s02"}, {"s03"}]
    assert {fold["test_stimuli_seen"] for fold in benchmarked(study).folds} == {0}
    assert [len({r.task for r in split.test}) for split in make_splits(study, folds="loco")] == [
        2
    ] * 6


def test_any_fmriprep_folder(tmp_path, atlases):
    for subject in "1234":
        for task in ("film_run-01", "rest"):
            for space in ("MNI152NLin6Asym_res-2", "MNI152NLin2009cAsym", "T1w"):
                write_fmriprep_run(
                    tmp_path,
                    f"sub-{subject}_task-{task}",
                    f"space-{space}_desc-preproc_bold.nii.gz",
                    2,
                )
    opened = partial(open_study, f"fmriprep:{tmp_path}", atlas=atlases["volume"])
    with pytest.raises(InputError, match="space=: MNI152NLin2009cAsym, MNI152NLin6Asym_res-2"):
        opened()
    study = opened(space="MNI152NLin6Asym_res-2")
    assert ([r.stimulus_name for r in study[:2]], study.tr) == (["film_run-1", None], 2)
    assert len(opened(space="MNI152NLin2009cAsym", task="film")) == 4
    assert benchmarked(study, ["rr-ar"]).scores.summary().r.notna().all()
    with pytest.raises(InputError, match="Leave out censor"):
        open_study("simulated-dense", censor=0.5)
    with pytest.raises(InputError, match="has no use for timing"):
        opened(timing="x")


@pytest.fixture
def song_server(real_data, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=real_data / "song/published")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("BRAINNB_SONG_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_song_downloads_once_and_checks_what_it_gets(song_server, tmp_path, real_data, monkeypatch):
    fetch = partial(song.song, tmp_path, Reading(), ["sitcomep2"])
    study = fetch([1, 2, 3])
    np.testing.assert_allclose(
        study[2].load(),
        np.load(real_data / "song/bold/sub-003/sitcomep2.npy"),
        rtol=1e-3,
        atol=1e-3,
    )
    assert benchmarked(study).scores.table().loc["rr-ar", "1"] > 0.3  # one training subject
    with pytest.raises(InputError, match=r"Cannot download .*sub-004"):
        fetch([4])
    monkeypatch.setenv(
        "BRAINNB_SONG_URL", f"http://127.0.0.1:{song_server.server_port}/nothing-here"
    )
    assert len(fetch([1, 2, 3])) == 3
    monkeypatch.setenv("BRAINNB_SONG_URL", f"http://127.0.0.1:{song_server.server_port}")
    monkeypatch.setitem(BOLD_SHA256, "sitcomep2", ("0" * 64,))
    with pytest.raises(InputError, match="expected checksum"):
        fetch([1])
