"""Every experiment with its defaults, and its report in a real browser. The site shares these runs."""

import numpy as np
import pandas as pd
import pytest
from browser import wait_for_figures, watched_page
from helpers import manifest_rows, planted_study, write_manifest

from brainnb import run_experiment
from brainnb.explore.scores import explore_run
from brainnb.run.experiments import list_experiments
from brainnb.run.figures import figure_numbers, report_figures
from website.outputs import experiment_run


@pytest.fixture(scope="module", params=[experiment.name for experiment in list_experiments()])
def run(request):
    return experiment_run(request.param)


@pytest.mark.experiment
def test_the_defaults_give_results(run):
    tables = [pd.read_csv(table, sep="\t") for table in run.folder.glob("*.tsv")]
    assert tables
    assert all(table.notna().any(axis=None) for table in tables)
    if run.has_scores:
        summary = run.scores.summary()
        assert np.isfinite(summary.r).all()
        assert summary.r.max() > 0.3


@pytest.mark.experiment
def test_the_run_opens_in_the_explorer_and_its_figures_have_numbers(run):
    assert explore_run(run.folder).children
    for heading, figure in report_figures(run):
        assert len(figure_numbers(figure)) or figure.data[0].type == "mesh3d", heading


@pytest.mark.browser
def test_the_report_draws_every_figure_offline(run):
    with watched_page() as page:
        page.goto((run.folder / "report.html").as_uri())
        assert wait_for_figures(page)
        assert not page.locator(".modebar-btn[data-title^=Share]").count()


@pytest.mark.browser
def test_users_text_stays_text(tmp_path):
    markup = "</script><img src=x onerror=alert(1)><b>"
    rows = manifest_rows(tmp_path, planted_study(subjects=4))
    for row in rows:
        row |= {"subject": markup + row["subject"], markup: "x"}
    labels = ["<script>", *(f"{markup}{n}" for n in range(4))]
    (tmp_path / "parcels.tsv").write_text(
        "label\tnetwork_label\n" + "".join(f"{label}\t{markup}\n" for label in labels)
    )
    benchmark = run_experiment(
        "benchmark", {"data": write_manifest(tmp_path, rows), "refresh": 1}, tmp_path / "out"
    )
    regional = run_experiment(
        "regional", {"run": benchmark.folder, "refresh": 1}, tmp_path / "regional"
    )
    with watched_page() as page:
        for run, shown in ((benchmark, markup), (regional, "<script>")):
            page.goto((run.folder / "report.html").as_uri())
            wait_for_figures(page)
            assert page.locator("img, b").count() == 0
            assert shown in page.locator(".xtick text").all_text_contents()
