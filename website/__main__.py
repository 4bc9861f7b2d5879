"""Build the site: `python -m website QUARTO...`, where the arguments are the command for Quarto."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from plotly.offline import get_plotlyjs

from brainnb.run.experiments import list_experiments
from website import ROOT, SCRATCH, SITE
from website.outputs import experiment_run, read_cells, with_examples
from website.pages import Page, experiment_page, guide_page, names_page, notebook_page, package_page

PROJECT = SCRATCH / "site"


def _as_listed(paths: Iterable[Path], listing: Path) -> list[Path]:
    """In the order of the table rows that name them in `listing`; any others come last."""
    cells = "".join(re.findall(r"^\|[^|]*", listing.read_text(), re.M))
    names = re.findall(r"(?: `|\([\w/]*/)([\w-]+)(?:`|\.md\))", cells)
    return sorted(paths, key=lambda path: ([*names, path.stem].index(path.stem), path))


def _sections() -> dict[str, list[Page]]:
    tour, layout = ROOT / "nbs/index.ipynb", ROOT / "CONTRIBUTING.md"
    known = {experiment.path: experiment for experiment in list_experiments()}
    experiments = [
        experiment_page(known[path], read_cells(experiment_run(path.stem).folder / path.name))
        for path in _as_listed(known, ROOT / "nbs/guides/running.md")
    ]
    sources = sorted(ROOT.glob("nbs/api/[!.]*/*.ipynb"))
    cells = with_examples([tour, *sources])
    jobs = dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", layout.read_text(), re.M))
    packages = [
        package_page(
            folder.name,
            jobs.get(folder.name, ""),
            {s: cells[s] for s in sources if s.parent == folder},
        )
        for folder in _as_listed({source.parent for source in sources}, layout)
    ]
    guides = _as_listed(ROOT.glob("nbs/guides/*.md"), ROOT / "README.md")
    return {
        "Start": [
            replace(guide_page(ROOT / "README.md"), title="Quick start"),
            notebook_page(tour, cells[tour]),
        ],
        "Guides": [*map(guide_page, guides)],
        "Experiments": experiments,
        "Reference": [names_page(packages), *packages],
        "Project": [guide_page(layout), guide_page(ROOT / "CHANGELOG.md")],
    }


def _render(sections: Mapping[str, Sequence[Page]], quarto: Sequence[str]) -> None:
    """Write the Quarto project, and render the pages that differ from those last rendered."""
    sidebar = [
        {"section": name, "contents": [p.address for p in own]} for name, own in sections.items()
    ]
    pages = {page.address: page.markdown() for own in sections.values() for page in own}
    shared = {
        "_quarto.yml": (ROOT / "_quarto.yml").read_text(),
        "theme.scss": (ROOT / "website/theme.scss").read_text(),
        "_sidebar.yml": json.dumps({"website": {"sidebar": {"contents": sidebar}}}),
        "_titles.json": json.dumps([page.title for own in sections.values() for page in own]),
    }
    done = PROJECT / "_rendered.json"
    before = json.loads(done.read_text()) if done.exists() else {}
    changed = [name for name, text in (shared | pages).items() if before.get(name) != text]
    # Starting Quarto for one page takes as long as three pages of a whole render.
    whole = bool(shared.keys() & changed) or len(changed) > len(pages) / 3
    done.unlink(missing_ok=True)
    if whole:
        shutil.rmtree(PROJECT, ignore_errors=True)
    for name, text in (shared | pages).items():
        (PROJECT / name).parent.mkdir(parents=True, exist_ok=True)
        (PROJECT / name).write_text(text)
    for picture in ROOT.glob("nbs/guides/*.png"):
        shutil.copy(picture, PROJECT / "guides")
    print(f"Rendering {len(pages) if whole else len(changed)} of {len(pages)} pages", flush=True)
    for target in ["."] if whole else changed:
        subprocess.run(
            [*quarto, "render", target, "--log-level", "warning"], cwd=PROJECT, check=True
        )
    done.write_text(json.dumps(shared | pages))


def _assemble(pages: Iterable[Page]) -> None:
    """Copy Quarto's site into place, with the outputs in it, so that it opens from disk."""
    shutil.rmtree(SITE, ignore_errors=True)
    shutil.copytree(PROJECT / SITE.name, SITE)
    shutil.copytree(
        PROJECT / "guides",
        SITE / "guides",
        ignore=shutil.ignore_patterns("*.md"),
        dirs_exist_ok=True,
    )
    (plotly := SITE / "site_libs/plotly.min.js").write_text(get_plotlyjs())
    # Browsers load no module from a file. Quarto's one import is for tabs, which no page has.
    script = SITE / "site_libs/quarto-html/quarto.js"
    plain = re.sub(r"^import \* as tabsets.*", "const tabsets = {init() {}};", script.read_text())
    script.write_text(f"(() => {{\n{plain}\n}})();")
    for page in pages:
        file = (SITE / page.address).with_suffix(".html")
        text = re.sub(r"<script src=\S+tabsets.js.*</script>", "", file.read_text())
        text = text.replace('quarto.js" type="module"', 'quarto.js" defer')
        text = re.sub(
            r'<a href="(\.\.?/)"', r'<a href="\1index.html"', text
        )  # a folder has no page
        if any("Plotly.newPlot" in output for output in page.outputs):
            tag = f'<script src="{os.path.relpath(plotly, file.parent)}"></script>'
            text = text.replace("</head>", f"{tag}\n</head>", 1)
        pieces = re.split(r'(?<=<div class="output">)\s*OUTPUT-\d+', text)
        file.write_text("".join(a + b for a, b in zip(pieces, [*page.outputs, ""], strict=True)))


if __name__ == "__main__":
    sections = _sections()
    _render(sections, sys.argv[1:] or ["quarto"])
    _assemble(page for own in sections.values() for page in own)
    print(f"The site is in {SITE / 'index.html'}")
