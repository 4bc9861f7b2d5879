"""All 14 intervals at the HCP shape, against one dense rollout for each. Both use float32."""

import numpy as np
import torch

from benchmarks.harness import Comparison, clip_study, timed
from brainnb import Ridge
from brainnb.evaluate.refresh import REFRESH
from brainnb.evaluate.rollout import roll_out

CONTEXT, SUBJECTS, REGIONS, FEATURES, SAMPLE = 8, 32, 1000, 11_008, 8


def ours(ridge, study):
    for forecast in roll_out(ridge, study, REFRESH):
        last = [forecast.predicted(interval) for interval in REFRESH]
    return last


def separately(weights, bold, features):
    """Each interval by itself; all blocks of all recordings advance in one product."""
    frames, last = bold.shape[1], []
    for interval in REFRESH:
        length = frames if interval == "never" else interval
        starts = torch.arange(CONTEXT, frames, length)
        history = bold[:, starts[:, None] + torch.arange(-CONTEXT, 0)].flatten(2)
        predicted = torch.empty_like(bold)
        for step in range(min(length, frames - CONTEXT)):
            now = (starts + step)[starts + step < frames]
            history = history[:, : len(now)]
            predicted[:, now] = frame = torch.cat([history, features[:, now]], dim=2) @ weights
            history = torch.cat([history[:, :, REGIONS:], frame], dim=2)
        last.append(predicted[-1, CONTEXT:].numpy().copy())
    return last


def compare():
    study = clip_study(SUBJECTS, REGIONS, FEATURES)
    weights = np.random.default_rng(1).normal(0, 0.005, (CONTEXT * REGIONS + FEATURES, REGIONS))
    ridge = Ridge()
    ridge.load_arrays({"weights": weights, "intercept": np.zeros(REGIONS)})
    seconds, predicted = timed(ours, ridge, study)
    sample = study[-18 * SAMPLE :]
    bold = torch.from_numpy(np.stack([recording.load() for recording in sample]))
    features = torch.from_numpy(np.stack([recording.features() for recording in sample]))
    theirs, expected = timed(separately, torch.from_numpy(weights).float(), bold, features)
    gap = np.abs(np.subtract(predicted, expected)).max()
    notes = f"extrapolated from {SAMPLE} subjects; predictions differ by {gap:.0e}"
    job = "14 intervals, 32 subjects, R = 1,000, D = 11,008"
    yield Comparison(job, seconds, "separate dense rollouts", theirs * SUBJECTS / SAMPLE, 3, notes)


BENCHMARKS = {"rollout": compare}
