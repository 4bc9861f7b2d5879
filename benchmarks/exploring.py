"""ISC beside plain NumPy, and the time from a key press in JupyterLab until a figure is painted."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from scipy.stats import zscore

import brainnb
from benchmarks.harness import Comparison, clip_study, timed

_REGIONS, _CURVES = ".choroplethlocation", ".js-line"


def _times(cell, selector, slider):
    from tests.browser import nudge, seconds_to_change

    plot, times = cell.locator(".js-plotly-plot").first, []
    for key in ["ArrowRight"] * 5 + ["ArrowLeft"] * 5:
        cell.page.wait_for_timeout(1000)
        times.append(seconds_to_change(plot, selector, partial(nudge, cell, slider, key)))
    return median(times), f"the median of ten; the slowest took {max(times):.2f} s"


def compare_isc():
    def plain(runs):
        r = []
        for film in dict.fromkeys(run.stimulus for run in runs):
            z = zscore(
                np.array([run.load() for run in runs if run.stimulus is film], float), axis=1
            )
            total = z.sum(axis=0)
            r += [(own * (total - own)).mean(axis=0) / (total - own).std(axis=0) for own in z]
        return np.tanh(np.arctanh(r).mean(axis=0))

    runs = clip_study(107, 1000, 1, clips=4)
    (ours, found), (theirs, expected) = (timed(f, runs, repeats=2) for f in (brainnb.isc, plain))
    notes = f"the peer allows no gaps; values differ by {np.abs(found - expected).max():.0e}"
    yield Comparison("ISC, 107 subjects, 4 clips, R = 1,000", ours, "NumPy", theirs, 2, notes)


def compare():
    from tests.browser import notebook_in_lab, run_cell

    with tempfile.TemporaryDirectory() as scratch:
        folder, cells = Path(scratch), {}
        for size in (200, 1024):
            brainnb.build_tokenizer(*brainnb.fsaverage5(), cortical=size).save(
                folder / f"tokens{size}"
            )
            options = {
                "data": "simulated-dense",
                "tokenizer": folder / f"tokens{size}",
                "models": "rr-stim,parcel-ar",
            }
            brainnb.run_experiment("benchmark", options, folder / str(size))
            cells[f"Map of {size:,} regions"] = (
                f"from brainnb import explore_run\nlive = explore_run('{size}')\nlive.model.index = 1\nlive",
                _REGIONS,
                "Refresh H",
                0.3,
            )
        cells["HRF explorer"] = "from brainnb import explore_hrf\nexplore_hrf()", _CURVES, "Peak", 1
        with notebook_in_lab(folder, *(code for code, *_ in cells.values())) as page:
            for number, (job, (_, selector, slider, limit)) in enumerate(cells.items()):
                seconds, notes = _times(run_cell(page, number), selector, slider)
                yield Comparison(
                    f"{job}, one step of a slider", seconds, "our limit", limit, 1, notes
                )


BENCHMARKS = {"isc": compare_isc, "explorers": compare}
