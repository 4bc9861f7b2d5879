"""Patches, atlases and maps, on real HCP geometry and against SciPy."""

from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from brainnb import (
    Benchmark,
    DenseCohort,
    InputError,
    Regions,
    build_tokenizer,
    export_labels,
    export_maps,
    fsaverage5,
    load_tokenizer,
    read_atlas,
    structural_features,
)
from brainnb.data.regions import read_regions
from brainnb.datasets.common import schaefer_regions
from brainnb.space.averaging import average
from brainnb.space.grayordinates import LEFT, RIGHT
from brainnb.space.images import open_image
from brainnb.space.meshes import read_mesh
from brainnb.space.patches import Geodesic, centres, patches


@pytest.fixture(scope="module")
def fs_lr(real_data):
    folder = real_data / "fslr32k"
    files = {
        LEFT: "S1200.L.midthickness_MSMAll.32k_fs_LR.surf.gii",
        RIGHT: "S1200.R.midthickness_MSMAll.32k_fs_LR.surf.gii",
    }
    return {side: read_mesh(folder / name, side) for side, name in files.items()}, open_image(
        folder / "ones.dscalar.nii"
    ).space


@pytest.fixture(scope="module")
def tokenizer(fs_lr):
    return build_tokenizer(*fs_lr)


def pieces(tokenizer, meshes):
    """The number of connected pieces that the cortical tokens make."""
    count = 0
    for part, columns in list(tokenizer.space.spans())[:2]:
        edges, labels = (
            meshes[part.structure].graph(part.indices).tocoo(),
            tokenizer.labels[columns],
        )
        edges.data *= labels[edges.row] == labels[edges.col]
        edges.eliminate_zeros()
        count += csgraph.connected_components(edges)[0]
    return count


def test_the_default_tokens_cover_all_grayordinates_the_same_way_every_time(tokenizer, fs_lr):
    assert (len(tokenizer), tokenizer.sizes.sum()) == (1792, 91_282)
    assert tokenizer.sizes.min() > 0
    assert tokenizer.table().structure.value_counts()[["cortex_left", "cortex_right"]].tolist() == [
        512,
        512,
    ]
    assert sum(len(np.unique(tokenizer.labels[own])) for _, own in tokenizer.space.spans()) == 1792
    assert pieces(tokenizer, fs_lr[0]) == 1024
    assert (
        build_tokenizer(*fs_lr).digest()
        == tokenizer.digest()
        != build_tokenizer(*fs_lr, seed=1).digest()
    )


def test_balanced_patches_are_even_and_connected(fs_lr):
    balanced = build_tokenizer(*fs_lr, subcortical=0, balanced=True)
    assert len(balanced.space) == 59_412
    assert balanced.sizes.std() / balanced.sizes.mean() < 0.1
    assert pieces(balanced, fs_lr[0]) == 1024


def test_tokens_without_positions_get_their_neighbours_back_from_the_meshes(tokenizer, fs_lr):
    bare = replace(tokenizer, coordinates=np.full_like(tokenizer.coordinates, np.nan))
    with pytest.raises(InputError, match="with_meshes"):
        bare.neighbours()
    np.testing.assert_array_equal(bare.with_meshes(fs_lr[0]).neighbours(), tokenizer.neighbours())


def test_decoded_tokens_encode_exactly(tokenizer):
    values = np.random.default_rng(0).normal(5000, 100, (7, 1792))
    again = tokenizer.encode(tokenizer.decode(values))
    np.testing.assert_allclose(again.values, values, atol=1e-10, rtol=0)
    assert again.total_retained == pytest.approx(1)


def test_the_patches_are_those_of_one_whole_search_for_each_source():
    meshes, space = fsaverage5()
    points, graph = (
        meshes[LEFT].coordinates[space.parts[0].indices],
        meshes[LEFT].graph(space.parts[0].indices),
    )
    rows = [csgraph.dijkstra(graph, indices=np.random.default_rng(0).integers(len(points)))]
    while len(rows) < 40:
        rows.append(csgraph.dijkstra(graph, indices=np.min(rows, axis=0).argmax()))
    expected = np.argmin(rows, axis=0)
    for _ in range(10):
        members = [np.flatnonzero(expected == patch) for patch in range(40)]
        sources = [own[cdist(points[own], [points[own].mean(axis=0)]).argmin()] for own in members]
        expected = csgraph.dijkstra(graph, indices=sources).argmin(axis=0)
    np.testing.assert_array_equal(patches(points, Geodesic(graph), 40), expected)


def test_clusters_are_a_fixed_point_of_k_means_and_neighbours_the_nearest_in_their_structure(
    tokenizer,
):
    middles, structures = (
        centres(tokenizer.coordinates, tokenizer.labels, 1792),
        tokenizer.structures(),
    )
    for _, columns in list(tokenizer.space.spans())[2:]:
        own = tokenizer.labels[columns]
        distances = cdist(tokenizer.coordinates[columns], middles[np.unique(own)])
        np.testing.assert_allclose(
            distances[np.arange(len(own)), own - own.min()], distances.min(axis=1)
        )
    distances = np.where(np.equal.outer(structures, structures), cdist(middles, middles), np.inf)
    neighbours = tokenizer.neighbours()
    found = np.where(neighbours < 0, np.inf, np.take_along_axis(distances, neighbours, axis=1))
    np.testing.assert_allclose(found, np.sort(distances, axis=1)[:, :8])
    assert neighbours[:, 0].tolist() == list(range(1792))


@pytest.mark.parametrize("balanced", [False, True])
def test_euclidean_patches_cover_the_cortex(balanced):
    sizes = build_tokenizer(
        *fsaverage5(), cortical=101, metric="euclidean", balanced=balanced
    ).sizes
    assert len(sizes) == 101 and sizes.min() > 0
    assert sizes.std() / sizes.mean() < (0.1 if balanced else 0.5)


@given(st.integers(2, 12), st.integers(1, 30), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_streamed_averages_are_plain_means_of_live_columns(frames, width, block, by_column, seed):
    rng = np.random.default_rng(seed)
    dense, labels, kind = (
        rng.normal(100, 1, (frames, width)),
        rng.integers(-1, 4, width),
        rng.integers(4, size=width),
    )
    dense[:, kind == 0], dense[:, kind == 1] = np.nan, 7
    stored = np.ascontiguousarray(dense.T) if by_column else dense
    tokens = average(
        np.split(stored, range(block, len(stored), block)), by_column, labels, np.ones(4), ""
    )
    for token in range(4):
        live = dense[:, (labels == token) & (kind > 1)]
        np.testing.assert_allclose(
            tokens.values[:, token], live.mean(axis=1) if live.size else np.nan
        )
        assert tokens.variance[token] == pytest.approx(live.var(axis=0).sum())


def test_a_saved_tokenizer_and_its_dlabel_are_the_same_tokens(tokenizer, tmp_path, real_data):
    tokenizer.save(tmp_path / "tokens")
    export_labels(tokenizer, tmp_path / "tokens.dlabel.nii")
    for again in (load_tokenizer(tmp_path / "tokens"), read_atlas(tmp_path / "tokens.dlabel.nii")):
        assert (again.digest(), again.regions.labels) == (
            tokenizer.digest(),
            tokenizer.regions.labels,
        )
    files = tmp_path / "tokens.dlabel.nii", real_data / "fslr32k/ones.dscalar.nii"
    ours, theirs = (nibabel.load(file).header.get_axis(1) for file in files)
    assert ours == theirs


def test_maps_are_joined_by_label_and_come_back_from_both_formats(tokenizer, tmp_path):
    scores = pd.Series(np.arange(1792.0), tokenizer.regions.labels).drop("cortex_left_3")
    expected = np.where(np.arange(1792) == 2, np.nan, np.arange(1792))
    export_maps(tokenizer, scores[::-1], tmp_path / "r.dscalar.nii")
    np.testing.assert_array_equal(
        nibabel.load(tmp_path / "r.dscalar.nii").get_fdata()[0], expected[tokenizer.labels]
    )
    export_maps(tokenizer, scores, tmp_path / "r.nii.gz")
    volume, voxels = (
        nibabel.load(tmp_path / "r.nii.gz").get_fdata(),
        tokenizer.space.axis().voxel[59_412:],
    )
    np.testing.assert_array_equal(volume[tuple(voxels.T)], tokenizer.labels[59_412:])
    with pytest.raises(InputError, match="exists already"):
        export_maps(tokenizer, scores, tmp_path / "r.nii.gz")
    with pytest.raises(InputError, match="It has: V1"):
        export_maps(tokenizer, pd.Series({"V1": 1.0}), tmp_path / "other.nii.gz")


def test_structural_features_are_patch_means_of_real_maps(tokenizer, fs_lr, real_data):
    names = {
        "sulc": "S1200.sulc_MSMAll.32k_fs_LR",
        "thickness": "fs_LR.32k.LR.thickness",
        "myelin": "fs_LR.32k.LR.MyelinMap_BC",
    }
    maps = {key: real_data / f"fslr32k/{name}.dscalar.nii" for key, name in names.items()}
    table = structural_features(tokenizer, maps, fs_lr[0])
    for key, path in maps.items():
        expected = (
            pd.Series(nibabel.load(path).get_fdata()[0]).groupby(tokenizer.labels[:59_412]).mean()
        )
        np.testing.assert_allclose(table[key][:1024], expected, atol=1e-9)
    assert table[1024:].isna().all(axis=None)
    spheres = {
        side: read_mesh(real_data / f"fslr32k/{letter}.sphere.32k_fs_LR.surf.gii")
        for side, letter in ((LEFT, "L"), (RIGHT, "R"))
    }
    even = 4 * np.pi * 100**2 / 32_492  # a vertex's share of a sphere of 100 mm
    assert structural_features(tokenizer, {}, spheres).area.mean() == pytest.approx(even, rel=0.02)


@pytest.mark.parametrize("named", [False, True])
def test_schaefer_1000_keeps_its_two_empty_parcels(real_data, named):
    table = read_regions(real_data / "schaefer/Schaefer2018_1000Parcels_labels.tsv")
    atlas = read_atlas(
        real_data / "schaefer/Schaefer2018_7Networks_1000.32k.R.label.gii",
        regions=table if named else None,
    )
    assert (np.flatnonzero(atlas.sizes == 0) + 1).tolist() == [533, 903]
    assert atlas.regions.labels == (table if named else Regions.numbered(1000)).labels
    assert schaefer_regions(1000).networks == table.networks
    assert schaefer_regions(200).networks == read_regions(real_data / "song/parcels.tsv").networks


def test_a_dlabel_names_its_networks_and_refuses_a_table_in_another_order(real_data):
    path = real_data / "schaefer/Schaefer2018_400Parcels_17Networks_order.dlabel.nii"
    assert read_atlas(path).regions.networks[::399] == ("VisCent", "TempPar")
    with pytest.raises(InputError, match="name the parcels differently"):
        read_atlas(
            path, regions=read_regions(real_data / "schaefer/Schaefer2018_400Parcels_labels.tsv")
        )


def test_a_real_surface_run_tokenizes_with_its_dead_vertices(real_data, tokenizer):
    bold = np.load(real_data / "dense-rest/bold_fsaverage5.npy")
    on_fs_lr = bold[:, np.load(real_data / "dense-rest/fslr59412_to_fsaverage5_index.npy")]
    tokens = tokenizer.encode(np.pad(on_fs_lr, ((0, 0), (0, 31_870))))
    live = np.ptp(on_fs_lr, axis=0) > 0
    expected = (
        pd.DataFrame(on_fs_lr[:, live].T, dtype=float)
        .groupby(tokenizer.labels[:59_412][live])
        .mean()
    )
    np.testing.assert_allclose(tokens.values[:, expected.index], expected.T, atol=1e-9)
    assert tokens.live.sum() == 59_412 - 766
    assert 0.5 < build_tokenizer(*fsaverage5()).encode(bold).total_retained < 1


def test_wrong_geometry_is_refused(fs_lr, real_data):
    with pytest.raises(InputError, match="needs a surface of 32,492 vertices"):
        build_tokenizer(fsaverage5()[0], fs_lr[1])
    with pytest.raises(InputError, match="other hemisphere"):
        read_mesh(real_data / "fslr32k/S1200.L.midthickness_MSMAll.32k_fs_LR.surf.gii", RIGHT)
    with pytest.raises(InputError, match="not a surface"):
        read_mesh(real_data / "fslr32k/L.atlasroi.32k_fs_LR.shape.gii")
    with pytest.raises(InputError, match="subcortical is 5; it can be 19"):
        build_tokenizer(*fs_lr, subcortical=5)
    with pytest.raises(InputError, match="not an atlas"):
        read_atlas(real_data / "fslr32k/fs_LR.32k.LR.thickness.dscalar.nii")


def test_a_model_refuses_other_tokens_of_the_same_names():
    tokenizers = [build_tokenizer(*fsaverage5(), cortical=8, seed=seed) for seed in (0, 1)]
    own, other = (DenseCohort(tokens, subjects=3, frames=60).study() for tokens in tokenizers)
    model = Benchmark(own, ["rr-ar"], refresh=[1]).run().models["rr-ar"]
    with pytest.raises(InputError, match="another atlas or tokenizer"):
        model.score(other)


def test_the_dense_cohort_holds_what_was_planted():
    cohort = DenseCohort.on_fsaverage5(subjects=16)
    runs = {(r.subject, r.run): r.load() - r.load().mean(axis=0) for r in cohort.study()}
    subjects, pairs = cohort.traits.index, np.triu_indices(128, 1)
    first, second = (
        np.array([np.corrcoef(runs[s, run].T)[pairs] for s in subjects])
        for run in ("rest1", "rest2")
    )
    similarity = np.corrcoef(first - first.mean(0), second - second.mean(0))[:16, 16:]
    assert (similarity.argmax(axis=1) == np.arange(16)).mean() > 0.8

    unmix = np.linalg.pinv(cohort.tokenizer.encode(cohort.bumps).values)
    groups = [(runs[s, "rest1"] @ unmix)[:, :16].reshape(-1, 2, 8).mean(axis=2) for s in subjects]
    assert np.corrcoef([np.corrcoef(own.T)[0, 1] for own in groups], cohort.traits)[0, 1] > 0.7
    assert (
        np.corrcoef([cohort.structure(s).thickness.mean() for s in subjects], cohort.traits)[0, 1]
        > 0.4
    )

    patterns = np.array(list(cohort.patterns.values()))
    for event in cohort.events("sim-01"):
        block = (runs["sim-01", "task"] @ unmix)[int(event.onset) + 5 :][:15].mean(axis=0)
        assert list(cohort.patterns)[(patterns @ block).argmax()] == event.kind

    halves = [
        [
            np.mean([runs[s, run] for s in half], axis=0).ravel()
            for half in (subjects[:8], subjects[8:])
        ]
        for run in ("film1", "rest1")
    ]
    assert np.corrcoef(halves[0])[0, 1] > 0.5 > 0.2 > abs(np.corrcoef(halves[1])[0, 1])
