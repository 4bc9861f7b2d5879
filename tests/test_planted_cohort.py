"""What the foundation model's experiments find in the simulated cohort, at their defaults."""

import pandas as pd
import pytest

from brainnb import Corpus, DenseCohort, Pretraining
from brainnb.foundation.sources import simulated_cohort
from brainnb.probes.retrieval import learned_delay
from website.outputs import experiment_run

pytestmark = pytest.mark.experiment


def table(experiment, name, *index):
    found = pd.read_csv(experiment_run(experiment).folder / f"{name}.tsv", sep="\t")
    return found.set_index(list(index)).sort_index()


def test_pretraining_beats_the_models_of_one_region():
    mse = table("pretrain", "forecast", "horizon", "model").mse[1]
    assert mse["mamba"] < mse["parcel-ar"] < mse["persistence"]
    assert mse["rr-history"] < mse["parcel-ar"]


def test_windows_of_a_new_film_are_matched_and_elapsed_time_is_at_chance():
    accuracy = table("multimodal", "retrieval", "model", "condition").accuracy
    assert accuracy["mamba"].min() > 0.8
    assert accuracy["elapsed time"].mean() == pytest.approx(0.1, abs=0.06)


def test_the_fir_recovers_a_delay_planted_in_the_cohort():
    cohort = DenseCohort(simulated_cohort().tokenizer, subjects=10, noise=4, films=3, delay=4)
    corpus, pretraining = Corpus.of([cohort.study()]), Pretraining(updates=150)
    model = pretraining.multimodal(pretraining.forecasting(corpus), corpus)
    assert learned_delay(model) == pytest.approx(4, abs=1)


def test_identity_is_recovered_and_shuffled_names_give_chance():
    top = table("fingerprinting", "fingerprinting", "k", "model", "seconds").loc[1]
    assert (top.low > top.chance)[["mamba", "fc"]].all()
    assert top.accuracy["shuffled labels"].mean() == pytest.approx(1 / 8, abs=0.05)


def test_the_trait_is_recovered_and_permuted_traits_are_not():
    scores = table("phenotypes", "phenotypes", "model").loc[["mamba", "fc"]]
    assert (scores.r > 0.6).all()
    assert (scores.p < 0.01).all()
    assert (scores.null_mean < 0.05).all()


def test_the_task_is_recovered_and_shuffled_labels_give_chance():
    accuracy = table("task_decoding", "decoding", "model").accuracy
    assert accuracy[["mamba", "mamba-mean", "mvpa"]].min() > 0.9
    assert accuracy["shuffled labels"] == pytest.approx(1 / 3, abs=0.08)
