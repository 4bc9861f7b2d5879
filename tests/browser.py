"""Chromium and JupyterLab, for the tests and for the explorers' benchmark."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat

SOFTWARE_WEBGL = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--ignore-gpu-blocklist",
]


@contextmanager
def watched_page(server=None, webgl=True):
    """A page that fails on any script error, and on any request but to files or to `server`."""
    from playwright.sync_api import sync_playwright

    allowed, problems = ("file:", "data:", "blob:", *filter(None, [server])), []

    def refuse(route):
        problems.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=SOFTWARE_WEBGL if webgl else []
        )
        page = browser.new_page(offline=not server, viewport={"width": 1440, "height": 1300})
        page.route(lambda url: not url.startswith(allowed), refuse)
        page.on("pageerror", lambda error: problems.append(f"{page.url}: {error}"))
        if not server:  # JupyterLab logs errors about optional services
            page.on(
                "console", lambda m: m.type == "error" and problems.append(f"{page.url}: {m.text}")
            )
        yield page
        browser.close()
    assert not problems, problems


def wait_for_figures(page):
    """The number of figures on the page, once each has drawn something."""
    figures = page.locator("div.figure").all()
    for figure in figures:
        figure.locator(".trace, .hm image, .im image, canvas").first.wait_for(state="attached")
    return len(figures)


@contextmanager
def _server(folder):
    """The address and token of a JupyterLab of our own, which shares no settings with the user's."""
    own = {f"JUPYTER_{kind}_DIR": str(folder / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    settings = folder / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    with (folder / "lab.log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | own, stdout=log, stderr=log)
    try:
        for _ in range(600):
            if "is running at" in (folder / "lab.log").read_text() or server.poll() is not None:
                break
            time.sleep(0.2)
        found = list(folder.glob("RUNTIME/jpserver-*.json"))
        assert found, (folder / "lab.log").read_text()
        about = json.loads(found[0].read_text())
        yield about["url"], about["token"]
    finally:
        server.terminate()
        server.wait(60)


@contextmanager
def notebook_in_lab(folder: Path, *cells):
    """A page on which JupyterLab has a notebook open, and `run_cell` runs its cells in turn."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "python3"}}
    notebook = nbformat.v4.new_notebook(
        cells=[*map(nbformat.v4.new_code_cell, cells)], metadata=kernel
    )
    nbformat.write(notebook, folder / "live.ipynb")
    with _server(folder) as (address, token), watched_page(address, webgl=False) as page:
        page.set_default_timeout(120_000)
        page.goto(f"{address}lab/tree/live.ipynb?token={token}")
        page.get_by_text("| Idle").wait_for()
        yield page


def run_cell(page, number):
    """The output area of a cell, once it shows a figure."""
    cell = page.locator(".jp-CodeCell").nth(number)
    cell.locator(".cm-content").click()
    page.keyboard.press("Control+Enter")
    cell.locator(
        ".js-plotly-plot .trace, [data-mime-type*=stderr]:has-text('Error')"
    ).first.wait_for(state="attached")
    assert cell.locator(".js-plotly-plot").count(), cell.inner_text()
    return cell


_WATCH = """(plot, selector) => {
    const drawn = () => [...plot.querySelectorAll(selector)].slice(0, 20).map(e => e.outerHTML).join();
    const before = drawn();
    window.changed = new Promise(resolve => {
        let started;
        for (const kind of ["keydown", "mouseup"])
            document.addEventListener(kind, e => started ??= e.timeStamp, {capture: true, once: true});
        const look = () => drawn() === before ? requestAnimationFrame(look)
            : setTimeout(() => resolve((performance.now() - started) / 1000));
        look();
        setTimeout(() => resolve(null), 60000);
    });
}"""


def seconds_to_change(plot, selector, act):
    """From the key or click of `act` until the plot's elements are painted anew. They must be."""
    plot.evaluate(_WATCH, selector)
    act()
    seconds = plot.page.evaluate("window.changed")
    assert seconds, f"{selector} did not change"
    return seconds


def nudge(cell, label, key="ArrowRight"):
    """Move a slider by one step."""
    cell.locator(".widget-slider", has_text=label).locator(".noUi-handle").press(key)


def point_at(plot, region):
    """Move the mouse to a point well inside the region of this number, and return the point."""
    plot.scroll_into_view_if_needed()
    x, y = plot.evaluate(
        """(plot, region) => {
            const paths = plot.querySelectorAll(".choropleth:last-child .choroplethlocation");
            const path = [...paths].find(own => own.__data__.loc == region), box = path.getBBox();
            const inside = (x, y) => [[-3, 0], [3, 0], [0, -3], [0, 3]].every(
                ([dx, dy]) => path.isPointInFill(new DOMPoint(x + dx, y + dy)));
            for (let x = box.x; x < box.x + box.width; x += 2)
                for (let y = box.y; y < box.y + box.height; y += 2)
                    if (inside(x, y)) {
                        const point = new DOMPoint(x, y).matrixTransform(path.getScreenCTM());
                        return [point.x, point.y];
                    }
        }""",
        region,
    )
    plot.page.mouse.move(x, y)
    plot.locator(".hovertext").wait_for()
    return x, y
