"""What every predictor must do. A model joins these tests by being in the registry."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import planted_study, scaled_parts

from brainnb import (
    Benchmark,
    InputError,
    Persistence,
    Regions,
    Study,
    check_predictor,
    load_model,
    make_splits,
)
from brainnb.predictors.registry import MODELS

NAMES = [*MODELS, "rr-ar-rank2"]
STUDY = Study(planted_study(frames=60), Regions(list("ABCDE"), ["x", "y", "x", "y", "y"]))
OPTIONS = {"refresh": [1, 5, "never"], "rollout": 8, "seeds": [0], "epochs": 2, "lag": 1}


@pytest.fixture(scope="module", params=NAMES)
def result(request):
    return Benchmark(STUDY, [request.param], **OPTIONS).run()


@pytest.fixture
def model(result):
    return next(iter(result.models.values()))


def test_bold_outside_the_context_changes_nothing(model):
    check_predictor(model.predictor, model.prepare(make_splits(STUDY)[0].test))


def test_a_model_without_history_predicts_the_same_at_every_interval(model):
    forecast = model.predict(STUDY[0], OPTIONS["refresh"])
    same = np.array_equal(forecast.predicted(1), forecast.predicted("never"))
    assert same == model.name.startswith(("rr-stim", "group-mean", "tribe", "mirage"))


def test_a_saved_model_scores_the_same(model, result, tmp_path):
    model.save(tmp_path / "model")
    scores = load_model(tmp_path / "model").score(make_splits(STUDY)[0].test, OPTIONS["refresh"])
    np.testing.assert_array_equal(scores.recordings.r, result.scores.recordings.r)
    assert sorted(p.name for p in (tmp_path / "model").iterdir()) == [
        "arrays.safetensors",
        "model.json",
    ]


def test_a_saved_models_arrays_are_as_readable_as_its_description(saved):
    assert len({path.stat().st_mode for path in saved.iterdir()}) == 1


def test_test_data_do_not_touch_the_fit(model):
    rng, tested = np.random.default_rng(1), make_splits(STUDY)[0].test
    other = [r.updated(bold=rng.normal(7, 30, r.bold.shape)) if r in tested else r for r in STUDY]
    refit = Benchmark(Study(other, STUDY.regions), [model.name], **OPTIONS).run().models[model.name]
    np.testing.assert_equal(dict(refit.predictor.arrays()), dict(model.predictor.arrays()))


class ReadsTheNextBlock(Persistence):
    def forecast(self, history, stimulus):
        return np.roll(super().forecast(history, stimulus), -1, axis=0)


class Remembers(Persistence):
    level = 0.0

    def forecast(self, history, stimulus):
        self.level += history.mean()
        return super().forecast(history, stimulus) + self.level


class LooksAtTheLength(Persistence):
    def forecast(self, history, stimulus):
        return super().forecast(history, stimulus) * stimulus.steps


class DeniesItsHistory(Persistence):
    uses_history = False


@pytest.mark.parametrize(
    "cheat", [ReadsTheNextBlock, Remembers, LooksAtTheLength, DeniesItsHistory]
)
def test_the_contract_catches(cheat):
    with pytest.raises(InputError, match=cheat.__name__):
        check_predictor(cheat(), scaled_parts(STUDY)[2])


@pytest.fixture
def saved(tmp_path):
    Benchmark(STUDY, ["rr-ar"], **OPTIONS).run().models["rr-ar"].save(tmp_path / "model")
    return tmp_path / "model"


def test_a_model_refuses_other_data_and_does_not_overwrite(saved):
    model = load_model(saved)
    with pytest.raises(InputError, match="TR 2 s"):
        model.score(planted_study(tr=2))
    with pytest.raises(InputError, match="in this order"):
        model.score(Study(STUDY, Regions(list("BACDE"))))
    with pytest.raises(InputError, match="3 columns of 'features'"):
        model.score(planted_study(features=3))
    with pytest.raises(InputError, match="already has a lag of 3"):
        model.score([STUDY[0].with_lag(3)])
    with pytest.raises(InputError, match="exists already"):
        model.save(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "Upgrade brainnb"), ({"class": "os:system"}, "damaged")],
)
def test_a_model_file_that_we_cannot_trust_is_refused(saved, change, message):
    description = Path(saved, "model.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_model(saved)
