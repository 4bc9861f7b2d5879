"""RR-AR with five penalties, against the paper's recipe and himalaya. All fit in float64."""

from functools import partial

import numpy as np
import torch

from benchmarks.harness import Comparison, clip_study, isolated, timed
from brainnb import Ridge

CONTEXT, PENALTIES = 8, (0.01, 0.1, 1, 10, 100)
MID, HCP = (20, 400, 4000), (107, 1000, 11_008)


def explicit_rows(recording):
    bold, frames = recording.load(), recording.n_frames
    history = [bold[lag : frames - CONTEXT + lag] for lag in range(CONTEXT)]
    return np.hstack([*history, recording.features()[CONTEXT:]]), bold[CONTEXT:]


def fit_ours(shape, shared=True):
    """Seconds, and a corner of the last fit's coefficients."""
    study, ridge = clip_study(*shape, shared), Ridge()

    def fit():
        prepared = ridge.prepare(study)
        corners = [ridge.solve(prepared, p).arrays["weights"][::50].copy() for p in PENALTIES]
        return corners[0]

    return timed(fit)


def chunks(study, size=256):
    held = [np.empty((0, part.shape[1]), np.float32) for part in explicit_rows(study[0])]
    for recording in study:
        held = [np.vstack(parts) for parts in zip(held, explicit_rows(recording), strict=True)]
        if len(held[0]) >= size:
            yield [torch.from_numpy(part[:size]).double() for part in held]
            held = [part[size:] for part in held]
    yield [torch.from_numpy(part).double() for part in held]


def empty_sums(regions, features):
    columns = CONTEXT * regions + features
    shapes = (columns, columns), (columns, regions), (columns,), (regions,)
    return [torch.zeros(shape, dtype=torch.float64) for shape in shapes]


def accumulate(study, sums):
    gram, cross, column_sum, target_sum = sums
    for z, y in chunks(study):
        gram.addmm_(z.T, z)
        cross.addmm_(z.T, y)
        column_sum += z.sum(dim=0)
        target_sum += y.sum(dim=0)


def eigensolve(gram, cross):
    values, vectors = torch.linalg.eigh(gram)
    rotated = vectors.T @ cross
    return [vectors @ (rotated / (values[:, None] + penalty)) for penalty in PENALTIES]


def fit_recipe(shape):
    """The paper: accumulate the Gram matrix in chunks of 256 rows, then eigendecompose it."""
    study = clip_study(*shape)

    def fit():
        accumulate(study, sums := empty_sums(*shape[1:]))
        rows = sum(recording.n_frames - CONTEXT for recording in study)
        gram, cross, z, y = (part.div_(rows) for part in sums)
        return eigensolve(gram.addr_(z, z, alpha=-1), cross.addr_(z, y, alpha=-1))[0][::50].numpy()

    return timed(fit)


def extrapolate_recipe(shape, columns=6000):
    """The sums of one subject, scaled linearly; the eigendecomposition of `columns`, cubically."""
    subjects, regions, features = shape
    sums = empty_sums(regions, features)
    summing, _ = timed(accumulate, clip_study(1, regions, features), sums)
    noise = torch.randn(columns, 2 * columns, dtype=torch.float64)
    decomposing, _ = timed(torch.linalg.eigh, noise @ noise.T)
    return summing * subjects, decomposing * (len(sums[0]) / columns) ** 3


def fit_himalaya(shape):
    """Only the SVD that each of himalaya's ridge solvers starts with is timed, so this is a floor."""
    from himalaya.backend import set_backend

    parts = zip(*map(explicit_rows, clip_study(*shape)), strict=True)
    z, y = (np.vstack(part, dtype=np.float64) for part in parts)
    z -= z.mean(axis=0)
    seconds, (u, s, vt) = timed(partial(set_backend("numpy").svd, z, full_matrices=False))
    return seconds, vt.T[::50] @ ((s / (s**2 + len(z) * PENALTIES[0]))[:, None] * (u.T @ y))


def compare_mid():
    job = "RR-AR, 20 subjects, R = 400, D = 4,000"
    (ours, weights), peak = isolated(fit_ours, MID)
    seconds = {}
    for peer, fit in {
        "paper's recipe": fit_recipe,
        "himalaya, its SVD alone": fit_himalaya,
    }.items():
        (seconds[peer], theirs), their_peak = isolated(fit, MID)
        gap = np.abs(weights - theirs).max()
        notes = f"{peak:.1f} against {their_peak:.1f} GiB; coefficients differ by {gap:.0e}"
        yield Comparison(job, ours, peer, seconds[peer], 10, notes)
    (ours, _), peak = isolated(fit_ours, MID, False)
    notes = f"{peak:.1f} GiB; the recipe's work does not depend on sharing"
    yield Comparison(
        "the same, no stimulus shared", ours, "paper's recipe", seconds["paper's recipe"], 2, notes
    )


def compare_hcp():
    (ours, _), peak = isolated(fit_ours, HCP)
    (summing, decomposing), _ = isolated(extrapolate_recipe, HCP)
    notes = (
        f"{peak:.1f} GiB with the data (limit 8); extrapolated: sums {summing:.0f} s from one "
        f"subject, eigendecomposition {decomposing:.0f} s from 6,000 columns"
    )
    job = "RR-AR, 107 subjects, R = 1,000, D = 11,008"
    yield Comparison(job, ours, "paper's recipe", summing + decomposing, 25, notes)


BENCHMARKS = {"ridge-mid": compare_mid, "ridge-hcp": compare_hcp}
