"""Building patches, and averaging NIfTI and CIFTI runs, against SciPy, nilearn and nibabel."""

import os
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from scipy import sparse

from benchmarks.harness import Comparison, isolated, timed
from brainnb import build_tokenizer, read_atlas
from brainnb.space.grayordinates import LEFT, RIGHT
from brainnb.space.images import open_image
from brainnb.space.meshes import read_mesh

DATA = Path(os.environ.get("BRAINNB_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
SCHAEFER = DATA / "schaefer/Schaefer2018_1000Parcels_7Networks_order_FSLMNI152_2mm.nii.gz"
SURFACES = {
    side: DATA / f"fslr32k/S1200.{side}.midthickness_MSMAll.32k_fs_LR.surf.gii" for side in "LR"
}


def fs_lr():
    meshes = {LEFT: read_mesh(SURFACES["L"]), RIGHT: read_mesh(SURFACES["R"])}
    return meshes, open_image(DATA / "fslr32k/ones.dscalar.nii").space


def whole_searches(graphs):
    """Farthest-point sampling alone, without the Lloyd relaxation that ours includes."""
    for graph in graphs:
        nearest = np.full(graph.shape[0], np.inf)
        for _ in range(512):
            nearest = np.minimum(nearest, sparse.csgraph.dijkstra(graph, indices=nearest.argmax()))


def compare_patches():
    meshes, space = fs_lr()
    ours, _ = timed(build_tokenizer, meshes, space, 1024, 0, repeats=4)
    theirs, _ = timed(
        whole_searches, [meshes[part.structure].graph(part.indices) for part in space.parts[:2]]
    )
    notes = "ours includes the graphs and Lloyd relaxation, and uses both cores"
    yield Comparison(
        "1,024 patches on fs_LR 32k", ours, "SciPy, one search a source", theirs, 20, notes
    )


def write_volume(path, frames):
    """Noise in the brain's bounding ellipsoid and zeros around it, in float32 as HCP stores it."""
    atlas = nibabel.load(SCHAEFER)
    brain = (np.square(np.indices(atlas.shape).T / atlas.shape - 0.5).sum(axis=-1) < 0.2).T | (
        atlas.get_fdata() > 0
    )
    values = np.zeros((*atlas.shape, frames), np.float32, order="F")
    values[brain] = 9000 + 100 * np.random.default_rng(0).standard_normal(
        (brain.sum(), frames), np.float32
    )
    nibabel.Nifti1Image(values, atlas.affine).to_filename(path)


def extract_ours(path):
    return timed(lambda: read_atlas(SCHAEFER).encode_file(path).values, repeats=2)


def extract_nilearn(path):
    from nilearn.maskers import NiftiLabelsMasker

    return timed(NiftiLabelsMasker(SCHAEFER, standardize=None, reports=False).fit_transform, path)


def compare_nifti():
    with tempfile.TemporaryDirectory() as folder:
        for frames in (100, 400):
            isolated(write_volume, path := Path(folder, f"{frames}.nii.gz"), frames)
            ((ours, values), peak), ((theirs, expected), their_peak) = (
                isolated(f, path) for f in (extract_ours, extract_nilearn)
            )
            gap = np.abs(values / expected - 1).max()
            notes = f"{peak:.2f} against {their_peak:.1f} GiB; values differ by {gap:.0e}"
            yield Comparison(
                f"1,000 parcels from {frames} gzipped 2 mm volumes",
                ours,
                "nilearn",
                theirs,
                5,
                notes,
            )


def compare_cifti():
    tokenizer = build_tokenizer(*fs_lr())
    order, sizes = np.argsort(tokenizer.labels), tokenizer.sizes

    def plain(path):
        dense = nibabel.load(path).get_fdata(dtype=np.float32)
        return np.add.reduceat(dense.T[order], np.cumsum(sizes) - sizes).T / sizes

    with tempfile.TemporaryDirectory() as folder:
        axes = nibabel.cifti2.SeriesAxis(0, 1, 900), tokenizer.space.axis()
        dense = np.random.default_rng(0).standard_normal((900, 91_282), np.float32)
        nibabel.Cifti2Image(dense, axes).to_filename(path := Path(folder, "run.dtseries.nii"))
        (ours, tokens), (theirs, expected) = (
            timed(f, path, repeats=3) for f in (tokenizer.encode_file, plain)
        )
    gap = np.abs(tokens.values - expected).max()
    notes = f"the peer in float32, without finding dead vertices; values differ by {gap:.0e}"
    yield Comparison(
        "1,792 tokens from a 900 x 91,282 dtseries", ours, "nibabel and NumPy", theirs, 2, notes
    )


BENCHMARKS = {"patches": compare_patches, "nifti": compare_nifti, "cifti": compare_cifti}
