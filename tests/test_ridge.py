"""Ridge against scikit-learn and NumPy on the explicit design."""

import numpy as np
import pytest
import torch
from helpers import planted_study, scaled_parts
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge as Reference

from brainnb import InputError, ParcelAR, Recording, Ridge, Stimulus, score
from brainnb.linear import lagged_products
from brainnb.linear.design import Design
from brainnb.linear.penalty import search_penalty
from brainnb.linear.solvers import DualSolver, GramSolver, SpanSolver, choose_solver

CPU = torch.device("cpu")
SOLVERS = [GramSolver, SpanSolver, DualSolver]


def ragged(lengths, regions, features, shared, seed=0, awkward=False, level=0.0):
    """With `awkward`: censored frames, onsets, a lag, a dead region and a run at rest."""
    rng = np.random.default_rng(seed)
    film = Stimulus("film", rng.normal(1, 1, (max(lengths), features)))
    recordings = []
    for number, frames in enumerate(lengths):
        own = Stimulus(f"own{number}", rng.normal(1, 1, (frames, features)))
        bold = level + rng.normal(size=(frames, regions)) + rng.normal(size=regions)
        extra = {"stimulus": film if shared else own}
        if awkward:
            bold[12:][rng.random(frames - 12) < 0.03] = np.nan
            bold[:, 0] = np.nan if number == 2 and regions > 1 else bold[:, 0]
            extra |= {"onset": int(rng.integers(-3, 4)), "lag": 2}
            extra |= {"stimulus": None} if number == 1 else {}
        recordings.append(Recording(bold, tr=1, subject=str(number), **extra))
    return recordings


def explicit(recordings, context, history=True, stimulus=True):
    width, rows, targets = max(r.n_features for r in recordings), [], []
    for r in recordings:
        for t in range(max(context, r.onset), r.n_frames):
            if r.censored[t - context : t + 1].any():
                continue
            shown = t - r.onset - (r.lag or 0)
            has_row = r.stimulus and 0 <= shown < len(r.stimulus.features)
            x = r.stimulus.features[shown] if has_row else np.zeros(width)
            rows.append([*r.load()[t - context : t].ravel()] * history + [*x] * stimulus)
            targets.append(r.load()[t])
    return np.array(rows), np.array(targets)


def reference(z, y, penalty):
    return Reference(alpha=len(z) * penalty, solver="svd").fit(z, y)


@pytest.mark.parametrize(("history", "stimulus"), [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("awkward", [False, True])
@pytest.mark.parametrize(
    ("lengths", "regions", "features", "shared", "solver"),
    [
        ([700, 41, 1300, 90], 6, 5, True, GramSolver),
        ([80, 41, 133, 90], 6, 9, False, GramSolver),
        ([60, 41, 55, 60] * 4, 6, 450, True, SpanSolver),
        ([30, 25, 28], 20, 100, False, DualSolver),
        ([30, 25, 28], 120, 3, True, DualSolver),
        ([400, 450, 420], 110, 500, False, DualSolver),
        ([450, 500, 470, 500], 110, 400, False, GramSolver),
    ],
)
def test_coefficients_match_scikit_learn(
    lengths, regions, features, shared, solver, awkward, history, stimulus
):
    recordings = ragged(lengths, regions, features, shared, awkward=awkward)
    ridge = Ridge(history, stimulus, penalty=0.03).fit(recordings)
    expected = reference(*explicit(recordings, 8, history, stimulus), 0.03)
    np.testing.assert_allclose(ridge.coefficients, expected.coef_.T, atol=1e-9)
    np.testing.assert_allclose(ridge.intercept, expected.intercept_, atol=1e-8)
    if history and stimulus and not awkward:
        assert choose_solver(Design(recordings, 8, 8, True, CPU))[0] is solver


@given(
    lengths=st.lists(st.integers(14, 300), min_size=1, max_size=4),
    regions=st.integers(1, 4),
    features=st.integers(1, 40),
    context=st.integers(1, 6),
    shared=st.booleans(),
    awkward=st.booleans(),
    penalty=st.sampled_from([1e-4, 0.1, 50]),
)
def test_every_solver_solves_every_design(
    lengths, regions, features, context, shared, awkward, penalty
):
    recordings = ragged(lengths, regions, features, shared, awkward=awkward)
    z, y = explicit(recordings, context)
    expected = reference(z, y, penalty).coef_.reshape(regions, -1).T
    for kind in SOLVERS:
        solver = kind(Design(recordings, context, context, True, CPU))
        np.testing.assert_allclose(solver.coefficients(penalty), expected, atol=1e-7)
        np.testing.assert_allclose(solver.cross(), (z - z.mean(0)).T @ y / len(z), atol=1e-9)


def test_raw_scanner_values_and_many_batches_cost_no_precision(monkeypatch):
    monkeypatch.setattr(lagged_products, "BATCH_VALUES", 1000)
    recordings = ragged([900, 400, 35], 4, 3, True, level=1e4)
    expected = reference(*explicit(recordings, 8), 1e-3).coef_.T
    np.testing.assert_allclose(
        Ridge(penalty=1e-3).fit(recordings).coefficients, expected, atol=1e-9
    )


@pytest.mark.parametrize("kind", SOLVERS)
@pytest.mark.parametrize("lengths", [[20, 18], [40] * 6])
def test_no_penalty_gives_the_minimum_norm_solution(kind, lengths):
    recordings = ragged(lengths, 5, 60, True)
    z, y = explicit(recordings, 3)
    expected = np.linalg.lstsq(z - z.mean(0), y - y.mean(0), rcond=1e-9)[0]
    np.testing.assert_allclose(
        kind(Design(recordings, 3, 3, True, CPU)).coefficients(0), expected, atol=1e-7
    )


def test_reduced_rank_truncates_the_fitted_values_of_the_augmented_problem():
    recordings = ragged([200, 150], 7, 5, True)
    z, y = explicit(recordings, 8)
    full = reference(z, y, 0.1).coef_.T
    augmented = np.vstack([z - z.mean(0), np.sqrt(0.1 * len(z)) * np.eye(z.shape[1])])
    leading = np.linalg.svd(augmented @ full)[2][:3]
    ridge = Ridge(rank=3, penalty=0.1).fit(recordings)
    np.testing.assert_allclose(ridge.coefficients, full @ leading.T @ leading, atol=1e-9)
    np.testing.assert_allclose(
        z.mean(0) @ ridge.coefficients + ridge.intercept, y.mean(0), atol=1e-9
    )
    assert ridge.details["parameters"] == (z.shape[1] + 7) * 3 + 7


def test_parcel_ar_is_one_ridge_for_each_region_where_it_is_alive():
    recordings = ragged([90, 70, 120], 3, 1, True, awkward=True)
    arrays = ParcelAR(penalty=0.2, context=4).fit(recordings).arrays()
    for region in range(3):
        z, y = explicit([r for r in recordings if not r.dead[region]], 4, stimulus=False)
        expected = reference(z[:, region::3], y[:, region], 0.2)
        np.testing.assert_allclose(arrays["weights"][:, region], expected.coef_, atol=1e-10)
        assert arrays["intercept"][region] == pytest.approx(expected.intercept_)


@pytest.mark.parametrize(("features", "frames"), [(4, 150), (200, 60), (200, 12)])
def test_every_tensor_is_made_on_the_chosen_device(features, frames):
    """Without a GPU, a tensor left on the default device would go unnoticed. On `meta` it fails."""
    train, validation, test = scaled_parts(planted_study(features=features, frames=frames))
    expected = score(Ridge(rank=3).fit(train, validation), test, [4]).recordings.r
    with torch.device("meta"):
        found = score(Ridge(rank=3, device="cpu").fit(train, validation), test, [4]).recordings.r
    np.testing.assert_allclose(found, expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize(("features", "frames"), [(4, 150), (200, 60), (200, 12)])
def test_cuda_agrees_with_the_cpu(features, frames):
    train, validation, test = scaled_parts(planted_study(features=features, frames=frames))
    cpu, cuda = (Ridge(device=device).fit(train, validation) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda.coefficients, cpu.coefficients, atol=1e-8)
    np.testing.assert_allclose(
        score(cuda, test).recordings.r, score(cpu, test).recordings.r, atol=1e-4
    )


@given(st.integers(-13, 13))
def test_the_search_expands_to_an_optimum_outside_its_grid(best):
    penalty, record = search_penalty(float, lambda p: (np.log10(p) - best) ** 2)
    assert penalty == record["penalty"] == pytest.approx(10.0**best)
    assert len(record["search"]) == 5 + max(0, abs(best) - 1)
    assert not record["plateau"]


@pytest.mark.parametrize("error", [lambda p: p, lambda p: 1 + 1 / p, lambda p: 1.0])
def test_the_search_stops_on_a_plateau(error):
    penalty, record = search_penalty(float, error)
    assert record["plateau"]
    assert error(penalty) <= min(error(1e-12), error(1e12)) + 1e-6


def test_the_search_passes_over_divergence_and_fails_without_an_optimum():
    penalty, record = search_penalty(float, lambda p: np.inf if p < 1000 else p)
    assert penalty == 1000
    assert record["search"][0]["validation_mse"] is None
    with pytest.raises(InputError, match="No best penalty"):
        search_penalty(float, np.log10)
