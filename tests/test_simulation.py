"""The simulator against an ODE solver and closed forms, and the paper's findings on it."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from brainnb import InputError, balloon, hrf_sweep, simulate_paired
from brainnb.simulate.circuit import background_input, connectivity, neural_activity, stimulus_drive
from brainnb.simulate.hemodynamics import STEP, impulse_response


@pytest.mark.parametrize(("peak", "c"), [(2, 0.6458), (6, 1.9382), (10, 3.2305)])
def test_the_balloon_model_matches_scipy_with_stretched_constants(peak, c):
    def neural(t):
        return 0.15 * (1 + np.sin(t / 2)) * np.cos(t / 5) ** 2

    def slopes(t, state):
        s, f, v, q = state
        outflow, extraction = v ** (1 / 0.32), (1 - 0.66 ** (1 / f)) / 0.34
        signal = neural(t) / c**2 - 0.65 / c * s - 0.41 / c**2 * (f - 1)
        return (
            signal,
            s,
            (f - outflow) / (0.98 * c),
            (f * extraction - outflow * q / v) / (0.98 * c),
        )

    _, _, v, q = solve_ivp(
        slopes, (0, 60), [0, 1, 1, 1], t_eval=np.arange(1, 61), rtol=1e-9, atol=1e-11
    ).y
    expected = 0.02 * (7 * 0.34 * (1 - q) + 2 * (1 - q / v) + 0.48 * (1 - v))
    found = balloon(neural(STEP * np.arange(12_000))[:, None], peak, every=200)[:, 0]
    np.testing.assert_allclose(found, expected, atol=0.005 * expected.max())

    seconds, response = impulse_response(peak, every=1)
    assert seconds[response.argmax()] == pytest.approx(peak, abs=0.02)


@pytest.mark.parametrize("z", [-0.2, 0.1, 1.0])
def test_the_steady_state_is_the_closed_form(z):
    flow = 1 + z / 0.41
    volume = flow**0.32
    q = volume * (1 - 0.66 ** (1 / flow)) / 0.34
    expected = 0.02 * (7 * 0.34 * (1 - q) + 2 * (1 - q / volume) + 0.48 * (1 - volume))
    assert balloon(np.full((40_000, 9), z))[-1] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("z", [-1.0, np.nan])
def test_activity_that_stops_the_blood_is_refused(z):
    with pytest.raises(InputError, match="Blood flow"):
        balloon(np.full((4000, 1), z))


def test_the_circuit_settles_where_its_matrix_says():
    matrix = connectivity(np.random.default_rng(3))
    on, off = (
        neural_activity(np.full((5, 2), level), [np.random.default_rng(3)]) for level in (1.0, 0.0)
    )
    np.testing.assert_allclose(
        (on - off)[-1, 0], -np.linalg.solve(matrix, 0.1 * np.isin(range(11), [0, 4]))
    )
    assert (background_input(np.random.default_rng(0), 400_000) > 0.05).mean() == pytest.approx(
        0.2, abs=0.02
    )


def test_schedules_follow_fixation():
    on = {
        name: stimulus_drive(name, 300)[:, 0] for name in ("sustained", "5on-25off", "20on-20off")
    }
    assert [(drive.argmax(), drive.sum()) for drive in on.values()] == [
        (20, 280),
        (20, 50),
        (20, 140),
    ]


def test_a_subject_depends_only_on_the_seed_and_its_number():
    def first(times_to_peak, subjects, seed):
        return simulate_paired("sustained", times_to_peak, subjects, 60, 0.1, seed)[6][0].load()

    np.testing.assert_allclose(first([6], 3, 1), first([None, 2, 6], 9, 1), rtol=1e-9)
    assert not np.allclose(first([6], 3, 1), first([6], 3, 2))


def test_the_papers_findings():
    table = hrf_sweep(models=["rr-ar", "rr-history"], refresh=[1, 2, 4, 16, "never"]).scores.table()
    for _, schedule in table.groupby("schedule", observed=True):
        full, history = (
            schedule.xs(m, level="model").droplevel(0) for m in ("rr-ar", "rr-history")
        )
        for model in (full, history):
            assert (model.loc[["peak 6 s", "peak 10 s"], ["1", "2", "4"]] > 0.97).all(axis=None)
            assert model.loc["no HRF", "1"] < 0.75 and model.loc["no HRF", "4"] < 0.55
        rising = history.loc[["peak 2 s", "peak 6 s", "peak 10 s"], ["4", "16"]].diff().dropna()
        assert (rising > 0).all(axis=None)
        assert ((full - history)["never"] > (full - history)["1"]).all()
