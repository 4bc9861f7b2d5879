"""Causal scaling, and forecasts made a frame at a time."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import planted_study
from hypothesis import given
from hypothesis import strategies as st

from brainnb import Benchmark, InputError, Scaling, load_model
from brainnb.data.running import RunningScale
from brainnb.predictors.stream import Stream

STUDY = planted_study(frames=80, lag=2)
MODELS = ["template-ar", "rr-ar", "rr-stim", "parcel-ar", "group-mean", "gru", "tribe"]


@pytest.mark.parametrize("zscore_runs", ["causal", False])
def test_a_stream_gives_the_batch_forecasts(zscore_runs, tmp_path):
    options = {
        "refresh": [1],
        "rollout": 8,
        "epochs": 1,
        "seeds": [0],
        "delays": [0, 1],
        "components": 3,
    }
    Benchmark(STUDY, MODELS, zscore_runs=zscore_runs, **options).run(tmp_path)
    bold = np.vstack([STUDY[1].load()[:4], STUDY[0].load()])
    bold[:, 1] = 7
    bold[40] = np.nan
    run = replace(STUDY[0], bold=bold, censored=[], onset=4)
    for folder in tmp_path.iterdir():
        model = load_model(folder)
        batch, stream = model.predict(run, [1, 4]), Stream(model, run.stimulus, onset=4, steps=4)
        frames = np.where(run.censored[:, None], np.nan, run.load())
        pushed = [None, *map(stream.push, frames)]
        found = [pushed[target][0] for target in batch.targets]
        np.testing.assert_allclose(found, batch.predicted(1), atol=1e-4, err_msg=model.name)
        np.testing.assert_allclose(pushed[12], batch.predicted(4)[4:8], atol=1e-4)
        assert all(forecast is None for forecast in pushed[:8] + pushed[41:49])


def test_a_stream_refuses_what_it_cannot_do():
    def fitted(zscore_runs):
        return (
            Benchmark(STUDY, ["persistence"], zscore_runs=zscore_runs).run().models["persistence"]
        )

    with pytest.raises(InputError, match="zscore_runs=causal"):
        Stream(fitted(True))
    stream = Stream(fitted("causal"))
    with pytest.raises(InputError, match="has 5 values"):
        stream.push(np.ones(4))
    with pytest.raises(InputError, match="Frame 1 has NaN"):
        stream.push([1, 2, np.nan, 4, 5])


@given(st.integers(1, 79))
def test_causal_scaling_does_not_look_ahead(frame):
    changed = STUDY[0].load().copy()
    changed[frame:] *= 3
    runs = Scaling.fit(STUDY, "causal").apply([STUDY[0], replace(STUDY[0], bold=changed)])
    np.testing.assert_array_equal(*(run.load()[:frame] for run in runs))


def test_causal_scaling_leaves_white_noise_white():
    scaled = RunningScale()(np.random.default_rng(0).normal(500, 9, (30, 40_000)))[1:]
    np.testing.assert_allclose(np.cov(scaled), np.eye(29), atol=0.03)
