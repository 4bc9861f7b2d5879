"""Every experiment with its defaults, and its report in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import manifest_rows, planted_study, write_manifest

from brainnb import run_experiment
from brainnb.run.experiments import list_experiments

SOFTWARE_WEBGL = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--ignore-gpu-blocklist",
]


@pytest.fixture(scope="module", params=[experiment.name for experiment in list_experiments()])
def run(request, tmp_path_factory):
    return run_experiment(request.param, out=tmp_path_factory.mktemp(request.param))


@pytest.fixture
def page():
    """A page that fails the test on any script error or request to the network."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=SOFTWARE_WEBGL
        )
        page, problems = browser.new_page(offline=True), []
        page.on("pageerror", problems.append)
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r.url),
        )
        yield page
        browser.close()
    assert not problems


@pytest.mark.experiment
def test_the_defaults_give_results(run):
    if "scores.tsv" not in run.record["files"]:
        tables = [pd.read_csv(table, sep="\t") for table in run.folder.glob("*.tsv")]
        assert tables
        assert all(table.notna().any(axis=None) for table in tables)
        return
    summary = run.scores.summary()
    assert np.isfinite(summary.r).all()
    assert summary.r.max() > 0.5


@pytest.mark.browser
def test_the_report_draws_every_figure_offline(run, page):
    page.goto((run.folder / "report.html").as_uri())
    figures = page.locator(".figure").all()
    assert figures
    for figure in figures:
        figure.locator(".trace, canvas").first.wait_for(state="attached")


@pytest.mark.browser
def test_users_text_stays_text(page, tmp_path):
    markup = "</script><img src=x onerror=alert(1)><b>"
    rows = manifest_rows(tmp_path, planted_study(subjects=4))
    for row in rows:
        row |= {"subject": markup + row["subject"], markup: "x"}
    (tmp_path / "parcels.tsv").write_text(
        "label\tnetwork_label\n" + "".join(f"{markup}{n}\t{markup}\n" for n in range(5))
    )
    run = run_experiment(
        "benchmark", {"data": write_manifest(tmp_path, rows), "refresh": 1}, tmp_path / "out"
    )
    page.goto((run.folder / "report.html").as_uri())
    assert page.locator("img, b").count() == 0
    assert page.locator(".xtick text", has_text="<img").text_content() == markup
