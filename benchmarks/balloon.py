"""The Balloon model against neurolib's. Both are compiled first, use one core, and keep every step."""

import numpy as np

from benchmarks.harness import Comparison, timed
from brainnb import balloon
from brainnb.simulate.circuit import neural_activity, stimulus_drive
from brainnb.simulate.hemodynamics import STEP


def compare():
    from neurolib.models.bold.timeIntegration import simulateBOLD

    def theirs(activity):
        zeros, ones = np.zeros(len(activity)), np.ones(len(activity))
        state = {"X": zeros, "F": ones.copy(), "Q": ones.copy(), "V": ones.copy()}
        return simulateBOLD(activity, STEP, ones, **state)[0]

    for subjects in (1, 50):
        generators = [np.random.default_rng(seed) for seed in range(subjects)]
        neural = neural_activity(stimulus_drive("20on-20off", 300), generators).reshape(60_000, -1)
        ours, bold = timed(balloon, neural, repeats=4)
        seconds, expected = timed(theirs, np.ascontiguousarray(neural.T), repeats=4)
        notes = f"outputs differ by {np.abs(bold - expected.T).max() / bold.max():.0e} of the peak"
        yield Comparison(
            f"Balloon, {neural.shape[1]} regions, 300 s", ours, "neurolib", seconds, 5, notes
        )


BENCHMARKS = {"balloon": compare}
