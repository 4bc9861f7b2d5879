"""What earlier releases stored must open whole. `stored/` has a sample of each format version."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from brainnb import load_tokenizer, make_splits, open_run, simulate_study

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("folder", sorted(STORED.glob("run-*")), ids=lambda folder: folder.name)
def test_a_stored_runs_models_still_give_its_scores(folder):
    run, test = open_run(folder), make_splits(simulate_study())[0].test
    written = pd.read_csv(folder / "scores.tsv", sep="\t")
    np.testing.assert_allclose(run.scores.by_seed().r, written.r, atol=1e-7)
    assert run.scores.by_region().region.nunique() == 11
    for name, rows in written.groupby("model"):
        again = run.model(name).score(test, run.record["parameters"]["refresh"])
        np.testing.assert_allclose(again.by_seed().r, rows.r, atol=1e-4)


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("tokenizer-*")), ids=lambda folder: folder.name
)
def test_a_stored_tokenizer_still_averages_the_same_columns(folder):
    """Six vertices in a row make two patches, and two voxels one cluster."""
    tokenizer = load_tokenizer(folder)
    values = tokenizer.encode(np.arange(8.0)).values[0]
    assert dict(zip(tokenizer.regions.labels, values, strict=True)) == {"a": 1, "b": 4, "c": 6.5}
    assert tokenizer.neighbours(2).tolist() == [[0, 1], [1, 0], [2, -1]]
