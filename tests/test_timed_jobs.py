"""`make bench` keeps up with the product. Nothing is timed here."""

import pytest

from benchmarks.inputs import SIZES
from benchmarks.interfaces import experiment_runs
from brainnb.run.experiments import find_experiment, list_experiments


@pytest.mark.parametrize("size", SIZES)
def test_every_experiment_is_timed_with_parameters_that_it_takes(size):
    runs = experiment_runs(SIZES[size]).values()
    assert {name for name, _ in runs} == {experiment.name for experiment in list_experiments()}
    for name, parameters in runs:
        assert find_experiment(name).convert(parameters).keys() == parameters.keys()
