"""The HRF, delays and components, against nilearn and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.glm.first_level import spm_hrf as nilearn_hrf
from scipy.stats import gamma
from sklearn.decomposition import PCA

from brainnb.data.components import Components
from brainnb.data.recording import Recording
from brainnb.data.response import convolve_hrf, spm_hrf, stack_delays
from brainnb.data.scaling import Scaling
from brainnb.data.steps import FeatureSteps
from brainnb.data.stimulus import Stimulus


def test_the_hrf_is_spms():
    t = 0.1 * np.arange(321)
    exact = gamma.pdf(t, 6) - gamma.pdf(t, 16) / 6
    np.testing.assert_allclose(spm_hrf(0.1), exact / exact.sum(), atol=1e-12)
    np.testing.assert_allclose(spm_hrf(2), exact[::20] / exact[::20].sum(), atol=1e-12)
    assert spm_hrf(0.1).argmax() == 50
    assert np.corrcoef(spm_hrf(0.1)[:320], nilearn_hrf(1, oversampling=10))[0, 1] > 0.998


@given(st.integers(1, 90), st.sampled_from([0.72, 1, 1.49, 2]))
def test_convolution_is_numpys_and_causal(rows, tr):
    x = np.random.default_rng(rows).normal(size=(rows, 2))
    expected = np.convolve(x[:, 1], spm_hrf(tr))[:rows]
    np.testing.assert_allclose(convolve_hrf(x, tr)[:, 1], expected, atol=1e-12)


@given(st.integers(1, 12), st.lists(st.integers(0, 15), min_size=1, max_size=4))
def test_delays_never_wrap(rows, delays):
    stacked = stack_delays(np.arange(1.0, rows + 1)[:, None], delays)
    assert np.array_equal(stacked, np.maximum(np.arange(1, rows + 1)[:, None] - delays, 0))


def test_steps_see_only_training_rows_and_keep_a_missing_modality_zero():
    rng = np.random.default_rng(0)
    video, audio = rng.normal(size=(2, 60, 6))
    video[40:, 0] *= 100  # never shown in training
    talkie = Stimulus.from_modalities("talkie", {"video": video, "audio": audio})
    silent = Stimulus.from_modalities("silent", {"video": video[::-1]})
    runs = [
        Recording(rng.normal(size=(40, 2)), tr=1, subject=film.name, stimulus=film)
        for film in (talkie, silent)
    ]
    scaled = Scaling.fit(runs[:1]).apply(runs)
    steps = FeatureSteps.fit(scaled[:1], components=2, hrf=True, delays=[0, 3])
    peer = PCA(2).fit(scaled[0].features()[:, :6])
    expected = convolve_hrf(peer.transform(scaled[1].features()[:, :6]), 1)
    reopened = FeatureSteps.stored(steps.arrays(), steps.hrf, steps.delays)
    features = reopened.apply(scaled)[1].features()
    np.testing.assert_allclose(features[:, :4], stack_delays(expected, [0, 3]), atol=1e-3)
    assert not features[:, 4:].any()


@pytest.mark.parametrize("shape", [(60, 9), (14, 50)])
def test_components_are_scikit_learns(shape):
    x, new = np.random.default_rng(0).normal(3, np.linspace(1, 4, shape[1]), (2, *shape))
    ours = Components.fit([x[:5], x[5:]], 4).apply(new)
    np.testing.assert_allclose(ours, PCA(4, svd_solver="full").fit(x).transform(new), atol=1e-4)
