"""The explorers, driven from Python and in a real JupyterLab."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from browser import notebook_in_lab, nudge, point_at, run_cell, seconds_to_change

import brainnb
from brainnb.explore.comparison import compare_runs
from brainnb.explore.hemodynamics import explore_hrf
from brainnb.explore.scores import explore_run

STORED = Path(__file__).parent / "stored/run-1"


def test_the_map_shows_the_stored_scores_of_the_choice():
    live, regions = explore_run(STORED), brainnb.open_run(STORED).scores.regions
    subject, refresh = regions.subject.iloc[-1], regions.refresh.iloc[-1]
    live.subject.value, live.refresh.value, live.model.value = subject, refresh, "parcel-ar"
    own = regions.query("subject == @subject and refresh == @refresh").groupby("model").r.agg(list)
    np.testing.assert_allclose(live.map.data[-1].y, own["parcel-ar"], atol=1e-6)
    live.minus.value = "rr-ar"
    difference = np.subtract(own["parcel-ar"], own["rr-ar"])
    np.testing.assert_allclose(live.map.data[-1].y, difference, atol=1e-6)
    live.minus.value = "parcel-ar"
    assert set(live.map.data[-1].y) == {None}


def test_a_regions_series_earn_its_stored_score():
    live, regions = explore_run(STORED), brainnb.open_run(STORED).scores.regions
    row = regions.query("model == 'rr-ar' and refresh != 'never'").iloc[-1]
    live.model.value, live.subject.value = row.model, row.subject
    live.refresh.value, live.region.value = row.refresh, row.region
    measured, predicted, refreshes = live.series.data
    assert np.corrcoef(measured.y, predicted.y)[0, 1] == pytest.approx(row.r, abs=1e-5)
    assert refreshes.x == measured.x[:: int(row.refresh)]


def test_less_noise_makes_the_next_frame_easier():
    live = explore_hrf(subjects=5)
    (_, noise, _), figure = live.children[0].children, live.children[1]
    (curve,) = figure.select_traces({"name": "rr-history"})
    before, noise.value = curve.y[0], 0
    assert before < 0.98 < 0.999 < curve.y[0]


def test_a_comparison_shows_the_ticked_models():
    boxes, figure, *_ = compare_runs(STORED).children
    summary = brainnb.open_run(STORED).scores.summary()
    for box in boxes.children[1:]:
        box.value = box.description == "gru"
    (shown,) = figure.select_traces({"visible": True})
    assert list(shown.y) == summary.r[summary.model == "gru"].tolist()
    assert len({trace.marker.symbol for trace in figure.data}) == len(figure.data)


def test_a_comparison_notices_other_data_under_the_same_parameters(tmp_path):
    record = json.loads((shutil.copytree(STORED, tmp_path / "run") / "run.json").read_text())
    assert "are the same" in compare_runs(STORED, tmp_path / "run").children[-1].value
    (tmp_path / "run/run.json").write_text(json.dumps(record | {"inputs": {"study.tsv": "0"}}))
    assert "checksum of the input" in compare_runs(STORED, tmp_path / "run").children[-1].value


@pytest.mark.browser
def test_sliders_and_clicks_change_the_figures_in_jupyterlab(tmp_path):
    from website.outputs import experiment_run

    run = brainnb.open_run(experiment_run("regional").folder / "benchmark")
    cells = (
        f"import brainnb\nbrainnb.explore_run({str(run.folder)!r})",
        "brainnb.explore_hrf()",
        f"brainnb.compare_runs({str(run.folder)!r}, {str(STORED)!r})",
    )
    with notebook_in_lab(tmp_path, *cells) as page:
        cell = run_cell(page, 0)
        brain, series = (cell.locator(".js-plotly-plot").nth(n) for n in range(2))
        seconds_to_change(brain, ".choroplethlocation", partial(nudge, cell, "Refresh H"))
        largest = int(run.tokenizer.sizes.argmax())
        point, name = point_at(brain, largest), run.regions.labels[largest]
        assert brain.locator(".hovertext").text_content().startswith(f"{name}: ")
        seconds_to_change(series, ".js-line", partial(page.mouse.click, *point))
        assert series.locator(".gtitle").text_content().startswith(f"{name}: rr-ar")
        assert series.locator(".scatterlayer .point").count()

        cell = run_cell(page, 1)
        plot = cell.locator(".js-plotly-plot")
        seconds_to_change(plot, ".js-line", partial(nudge, cell, "Peak"))
        assert "6.5 s" in plot.locator(".gtitle").text_content()

        cell = run_cell(page, 2)
        plot = cell.locator(".js-plotly-plot")
        seconds_to_change(plot, ".js-line", cell.get_by_text("rr-history", exact=True).click)
        assert any("rr-history" in name for name in plot.locator(".legendtext").all_text_contents())
