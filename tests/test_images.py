"""Dense images and their confounds, against Workbench's own output and nilearn."""

import json

import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import write_manifest
from nibabel import cifti2, gifti
from nilearn import image, signal
from nilearn.maskers import NiftiLabelsMasker

from brainnb import InputError, Reading, Regions, Tokenizer, open_study, read_atlas, read_manifest
from brainnb.core.cache import Cache
from brainnb.data.confounds import read_confounds
from brainnb.data.events import read_events
from brainnb.space import images

RNG = np.random.default_rng(0)


def test_the_example_dtseries_gives_its_official_ptseries(real_data):
    stem = str(real_data / "cifti2-examples/Conte69.MyelinAndCorrThickness.32k_fs_LR")
    atlas = read_atlas(
        real_data / "cifti2-examples/Conte69.parcellations_VGD11b.32k_fs_LR.dlabel.nii"
    )
    official = nibabel.load(f"{stem}.ptseries.nii")
    found = pd.DataFrame(
        atlas.encode_file(f"{stem}.dtseries.nii").values, columns=atlas.regions.labels
    )
    names = list(official.header.get_axis(1).name)
    assert len(names) == 54
    np.testing.assert_allclose(found[names], official.get_fdata(), atol=1e-5)


def nilearn_series(atlas, bold, **options):
    """nilearn averages dead voxels in, so it gets a mask of the live ones."""
    live = image.new_img_like(bold, (np.ptp(image.get_data(bold), axis=3) > 0).astype(np.uint8))
    masker = NiftiLabelsMasker(atlas, mask_img=live, standardize=None, **options)
    values = masker.fit_transform(image.math_img("bold.astype(float)", bold=bold))
    return pd.DataFrame(
        values,
        columns=[str(int(n)) for key, n in masker.region_ids_.items() if key != "background"],
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["bold_25mm.nii.gz", "bold_1slice.nii.gz"])
def test_nifti_extraction_and_regression_agree_with_nilearn(real_data, tmp_path, name, monkeypatch):
    """The single slice has another grid than the atlas, so the atlas is resampled."""
    monkeypatch.setattr(images, "_BLOCK_BYTES", 9000)
    run, atlas = real_data / "haxby/run001", real_data / "haxby/masks/25mm/hoc.nii.gz"
    expected = nilearn_series(atlas, run / name)
    row = {
        "subject": 1,
        "run": 1,
        "bold": run / name,
        "confounds": run / "bold_moest.txt",
        "events": run / "bold_events.tsv",
    }
    raw, cleaned = (
        open_study(write_manifest(tmp_path, [row]), atlas=atlas, confounds=way)
        for way in ("none", "auto")
    )
    live = np.array(raw.regions.labels)[~raw[0].dead]
    assert set(live) == set(expected.columns[expected.std() > 0])
    np.testing.assert_allclose(raw[0].load()[:, ~raw[0].dead], expected[live], rtol=1e-9)
    residuals = signal.clean(
        expected[live].to_numpy(), confounds=np.loadtxt(run / "bold_moest.txt"), standardize=None
    )
    np.testing.assert_allclose(cleaned[0].load()[:, ~raw[0].dead], residuals, atol=1e-6)
    assert (raw.tr, len(raw[0].events)) == (2.5, 8)


def write_dtseries(path, values, axis, step=1.0):
    nibabel.Cifti2Image(
        values.astype(np.float32), (cifti2.SeriesAxis(0, step, len(values)), axis)
    ).to_filename(path)
    return path


@pytest.fixture
def small(tmp_path):
    """An atlas of six tokens on ten vertices a side and four voxels, and a run in its space."""
    voxels = cifti2.BrainModelAxis(
        "thalamus_left",
        np.argwhere(np.ones((2, 2, 1))),
        affine=np.diag([2, 2, 2, 1.0]),
        volume_shape=(2, 2, 1),
    )
    left, right = (
        cifti2.BrainModelAxis.from_surface(np.arange(10), 10, side)
        for side in ("CortexLeft", "CortexRight")
    )
    labels = np.repeat([1, 2, 3, 4, 5, 6], [5, 5, 5, 5, 2, 2])
    atlas = read_atlas(
        write_dtseries(tmp_path / "atlas.dtseries.nii", labels[None], axis := left + right + voxels)
    )
    dense = RNG.normal(size=(30, 24)).astype(np.float32)
    return (
        atlas,
        axis,
        dense,
        pd.DataFrame(dense.T, dtype=float).groupby(labels).mean().T.to_numpy(),
    )


def test_columns_are_matched_by_structure_and_index_not_by_position(small, tmp_path):
    atlas, axis, dense, expected = small
    order = [*range(19, 9, -1), *range(10)]
    flipped = np.array([[-2.0, 0, 0, 2], [0, 2, 0, 0], [0, 0, 2, 0], [0, 0, 0, 1]])
    voxels = cifti2.BrainModelAxis(
        "thalamus_left", axis.voxel[20:], affine=flipped, volume_shape=(2, 2, 1)
    )
    surfaces = [
        cifti2.BrainModelAxis.from_surface(axis.vertex[own], 10, axis.name[own[0]])
        for own in (order[:10], order[10:])
    ]
    path = write_dtseries(
        tmp_path / "a.dtseries.nii",
        dense[:, [22, 23, 20, 21, *order]],
        voxels + surfaces[0] + surfaces[1],
    )
    np.testing.assert_allclose(atlas.encode_file(path).values, expected, atol=1e-12)


@pytest.mark.parametrize("encoding", ["ASCII", "B64BIN", "B64GZ"])
def test_a_gifti_pair_is_found_and_ordered_by_its_names(small, tmp_path, encoding):
    atlas, _, dense, expected = small
    for side, own in (("L", dense[:, :10]), ("R", dense[:, 10:20])):
        arrays = [gifti.GiftiDataArray(frame, encoding=encoding) for frame in own]
        gifti.GiftiImage(darrays=arrays).to_filename(tmp_path / f"sub-1_hemi-{side}_bold.func.gii")
    np.testing.assert_allclose(
        atlas.encode_file(tmp_path / "sub-1_hemi-R_bold.func.gii").values[:, :4],
        expected[:, :4],
        atol=1e-5,
    )
    (tmp_path / "sub-1_hemi-L_bold.func.gii").unlink()
    with pytest.raises(InputError, match="both hemispheres"):
        atlas.encode_file(tmp_path / "sub-1_hemi-R_bold.func.gii")


def test_hemispheres_that_share_label_values_stay_apart(tmp_path):
    for side in ("lh", "rh"):
        gifti.GiftiImage(darrays=[gifti.GiftiDataArray(np.int32([0, 1, 1, 2]))]).to_filename(
            tmp_path / f"{side}.label.gii"
        )
    assert read_atlas(tmp_path / "lh.label.gii").labels.tolist() == [-1, 0, 0, 1, -1, 2, 2, 3]


def test_spaces_that_only_look_alike_are_refused(small, real_data, tmp_path):
    surface = read_atlas(real_data / "schaefer/Schaefer2018_7Networks_200.32k.L.label.gii")
    volume = read_atlas(
        real_data / "schaefer/Schaefer2018_1000Parcels_7Networks_order_FSLMNI152_2mm.nii.gz"
    )
    assert surface.encode_file(real_data / "fslr32k/ones.dscalar.nii").values.tolist() == [
        [1] * 200
    ]
    fine = cifti2.BrainModelAxis.from_surface(np.arange(99), 59_292, "CortexLeft")
    far = nibabel.Nifti1Image(
        RNG.normal(size=(3, 3, 3, 5)), nibabel.affines.from_matvec(np.eye(3), [900, 0, 0])
    )
    far.to_filename(tmp_path / "far.nii")
    partly = small[2].copy()
    partly[3, 5] = np.nan
    for atlas, path, message in [
        (
            surface,
            write_dtseries(tmp_path / "7T.dtseries.nii", RNG.normal(size=(5, 99)), fine),
            "59,292 vertices.*1.6mm",
        ),
        (
            surface,
            real_data / "fslr32k/91282_Greyordinates.CIFTI-1.dscalar.nii",
            "CIFTI-1.*wb_command",
        ),
        (surface, real_data / "haxby/run001/bold_25mm.nii.gz", "It needs CIFTI"),
        (volume, real_data / "fslr32k/ones.dscalar.nii", "It needs a NIfTI volume"),
        (volume, tmp_path / "far.nii", "does not overlap"),
        (
            small[0],
            write_dtseries(tmp_path / "nan.dtseries.nii", partly, small[1]),
            "NaN or infinite values in some frames of 1 ",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            atlas.encode_file(path)


@pytest.mark.parametrize(
    "name",
    [
        "haxby/run001/bold_25mm.nii.gz",
        "fslr32k/ones.dscalar.nii",
        "fslr32k/L.atlasroi.32k_fs_LR.shape.gii",
    ],
)
def test_a_truncated_image_is_named(real_data, tmp_path, name):
    cut = tmp_path / name.rpartition("/")[2]
    cut.write_bytes((real_data / name).read_bytes()[:-300])
    with pytest.raises(InputError, match=f"{cut.name} is truncated"):
        list(images.open_image(cut).blocks())


@pytest.fixture
def volume(tmp_path):
    """Write a run of two regions with a given header, and read it through a manifest."""
    nibabel.Nifti1Image(np.int16([[[1, 1], [3, 3]]]), np.eye(4)).to_filename(tmp_path / "atlas.nii")
    atlas = read_atlas(tmp_path / "atlas.nii", regions=Regions(list("ABC")))

    def read(step=2.0, unit="sec", values=None, row=None, **options):
        if values is not False:
            run = nibabel.Nifti1Image(
                RNG.normal(900, 20, (1, 2, 2, 268)) if values is None else values,
                np.eye(4),
                dtype=">i2",
            )
            run.header.set_xyzt_units("mm", unit)
            run.header["pixdim"][4] = step
            run.to_filename(tmp_path / "bold.nii.gz")
        manifest = write_manifest(
            tmp_path, [{"subject": 1, "run": 1, "bold": "bold.nii.gz", **(row or {})}]
        )
        return read_manifest(manifest, Reading(atlas, cache=Cache(tmp_path / "cache"), **options))

    return read


def test_scaled_integers_an_empty_parcel_and_a_dead_voxel(volume, tmp_path):
    values = RNG.normal(900, 20, (1, 2, 2, 50))
    values[0, 1, 0] = 0
    study, stored = volume(values=values), nibabel.load(tmp_path / "bold.nii.gz").get_fdata()[0]
    np.testing.assert_allclose(
        study[0].load().T, [stored[0].mean(axis=0), np.zeros(50), stored[1, 1]]
    )
    assert study[0].coverage.tolist() == [1, 0, 0.5]
    assert "no signal in region B" in study.notes[0]


def test_a_table_of_labels_names_the_right_parcels_or_is_refused(tmp_path):
    nibabel.Nifti1Image(np.int16([[[0, 1], [2, 2]]]), np.eye(4)).to_filename(
        path := tmp_path / "a.nii"
    )
    for ids in ((), ("0", "1", "2")):  # nilearn's labels start with the background
        atlas = read_atlas(path, regions=Regions(("Background", "V1", "A1"), ids=ids))
        assert dict(zip(atlas.regions.labels, atlas.sizes, strict=True)) == {"V1": 1, "A1": 2}
    with pytest.raises(InputError, match="up to 2, but the region table has 3 rows"):
        read_atlas(path, regions=Regions(("none", "V1", "A1")))


def test_a_bare_array_of_voxels_is_refused(volume, tmp_path):
    np.save(tmp_path / "masked.npy", RNG.normal(size=(50, 4)))
    with pytest.raises(InputError, match="different orders"):
        volume(values=False, row={"bold": "masked.npy", "tr": 2})


def test_the_clock_of_an_image(volume, tmp_path):
    assert volume(1490, "msec").tr == 1.49
    assert "common default" in volume(1).notes[0]
    for step in (0, 1000):
        with pytest.raises(InputError, match="implausible"):
            volume(step)
    (tmp_path / "bold.json").write_text(json.dumps({"RepetitionTime": 1.75}))
    for step in (0, 1, 1000):
        study = volume(step)
        assert study.tr == 1.75 and f"{step} in its header" in study.notes[0]


def test_voxels_are_z_scored_before_the_mean_on_request(volume, tmp_path):
    plain = volume(values=RNG.normal(900, [[[[5], [200]], [[20], [0]]]], (1, 2, 2, 50)))[0].load()
    voxels = nibabel.load(tmp_path / "bold.nii.gz").get_fdata().reshape(4, 50)[:3].T
    z = (voxels - voxels.mean(axis=0)) / voxels.std(axis=0)
    expected = np.column_stack([z[:, :2].mean(axis=1), np.zeros(50), z[:, 2]])
    np.testing.assert_allclose(
        volume(values=False, zscore_columns=True)[0].load(), expected, atol=1e-4
    )
    atlas = read_atlas(tmp_path / "atlas.nii", regions=Regions(list("ABC")))
    dense = atlas.decode(plain + 1e-3 * RNG.normal(size=plain.shape))  # by frame, not by column
    np.testing.assert_allclose(atlas.encode(dense, zscore=True).values[:, 2], z[:, 2], atol=1e-3)


def test_series_are_cached_by_content(volume, monkeypatch):
    first, second = volume()[0].load(), volume()[0].load()
    assert not np.allclose(first, second)
    monkeypatch.setattr(Tokenizer, "read", None)
    np.testing.assert_array_equal(volume(values=False)[0].load(), second)


@pytest.fixture
def fmriprep_table(real_data):
    return next(
        real_data.glob("bold-moments-meta/derivatives/*/*/sub-01/*/func/*confounds_timeseries.tsv")
    )


def test_the_papers_confounds_are_selected_by_name_and_censored_frames_are_not_fitted(
    volume, fmriprep_table
):
    table = pd.read_csv(fmriprep_table, sep="\t")
    chosen = table.filter(regex=r"^(trans_|rot_|cosine|non_steady|csf$|white_matter$)").interpolate(
        limit_direction="both"
    )
    moved = (table.framewise_displacement > 0.15).to_numpy()
    assert "non_steady_state_outlier00" in chosen and 0 < moved.sum() < 150
    raw = volume()[0].load()
    (cleaned,) = volume(values=False, row={"confounds": fmriprep_table}, censor=0.15)
    design = np.column_stack(
        [(chosen - chosen.mean()) / chosen.std(), np.ones(268), np.arange(268)]
    )[~moved]
    np.testing.assert_allclose(
        cleaned.load()[~moved],
        raw[~moved] - design @ np.linalg.lstsq(design, raw[~moved])[0],
        atol=1e-6,
    )
    np.testing.assert_array_equal(cleaned.censored, moved)
    assert cleaned.motion == pytest.approx(table.framewise_displacement.mean())


def test_displacement_matches_fmripreps_in_radians_and_in_hcps_degrees(fmriprep_table, tmp_path):
    table = pd.read_csv(fmriprep_table, sep="\t")
    motion = table.filter(regex=r"^(trans|rot)_.$")
    motion.to_csv(tmp_path / "radians.csv", index=False)
    degrees = motion * np.repeat([1, 180 / np.pi], 3)
    np.savetxt(tmp_path / "Movement_Regressors.txt", np.hstack([degrees, degrees.diff().fillna(0)]))
    for name in ("radians.csv", "Movement_Regressors.txt"):
        np.testing.assert_allclose(
            read_confounds(tmp_path / name, 268).displacement()[1:],
            table.framewise_displacement[1:],
            atol=1e-6,
        )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t[:-1], {}, "267 rows for 268 frames"),
        (lambda t: t.drop(columns="rot_z"), {}, "no column rot_z"),
        (lambda t: t, {"confounds": ["a_comp_cor_00", "gobal_signal"]}, "no column gobal_signal"),
        (
            lambda t: t.join(t.shift(1).add_prefix("earlier_")),
            {"confounds": ["all"]},
            "no signal would be left",
        ),
        (
            lambda t: 573 * t.filter(regex=r"^(trans|rot)_.$"),
            {"censor": 0.5},
            "radians, not degrees",
        ),
    ],
)
def test_confounds_that_cannot_be_used_are_refused(
    volume, fmriprep_table, tmp_path, change, options, message
):
    change(pd.read_csv(fmriprep_table, sep="\t")).to_csv(
        tmp_path / "confounds.tsv", sep="\t", index=False, na_rep="n/a"
    )
    with pytest.raises(InputError, match=message):
        volume(row={"confounds": "confounds.tsv"}, **options)


def test_events_may_overlap_and_words_stay_words(tmp_path):
    (tmp_path / "events.tsv").write_bytes(
        b"onset\tduration\ttrial_type\r0\t5\tNone\r2\tn/a\tnull\r"
    )
    assert [event[:3] for event in read_events(tmp_path / "events.tsv")] == [
        (0, 5, "None"),
        (2, 0, "null"),
    ]
