"""Turn guides, executed experiments and source notebooks into Markdown for Quarto."""

import ast
import html
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import brainnb
from brainnb.run.experiments import Experiment
from brainnb.run.report import FIGURE, figure_html
from website import ROOT
from website.outputs import Cell, module_of
from website.reference import describe

_LINK = re.compile(r"(!?)\[([^\]]*)\]\((?!https?:|#)([^)#\s]+)(#[^)]*)?\)")
_WIDGET = "application/vnd.jupyter.widget-view+json"


def address_of(source: Path) -> str | None:
    """Where a file of the repository is on the site, if it is. A package has one page."""
    match source.relative_to(ROOT).with_suffix("").parts:
        case ("README",):
            return "index.md"
        case ("CONTRIBUTING" | "CHANGELOG" as name,):
            return f"{name.lower()}.md"
        case ("nbs", "index"):
            return "tour.md"
        case ("nbs", "guides" | "experiments" as section, name):
            return f"{section}/{name}{source.suffix.replace('.ipynb', '.md')}"
        case ("nbs", "api", package) if source.is_dir():
            return f"api/{package}.md"
        case ("nbs", "api", package, name):
            return f"api/{package}.md#brainnb.{package}.{name}"
        case ("nbs", "api", *_):
            return "api/index.md"
    return None


def _folded(code: str, summary: str) -> str:
    """Code that opens on a click. Mere imports are left out."""
    if all(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.parse(code).body):
        return ""
    return f"<details><summary>{summary}</summary>\n\n````python\n{code}\n````\n\n</details>"


@dataclass
class Page:
    """`outputs` are HTML, which Quarto never sees: it would load scripts from the network for it."""

    address: str
    title: str = ""
    subtitle: str = ""
    parts: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def add_prose(self, text: str, source: Path) -> None:
        """Add Markdown, with its links led to the site's pages. A first heading is the title."""

        def relink(link: re.Match[str]) -> str:
            if not (target := (source.parent / link[3]).resolve()).exists():
                raise FileNotFoundError(f"{source} links to {link[3]}, which does not exist.")
            if not (address := address_of(target)):
                return link[2]
            relative = os.path.relpath(address, Path(self.address).parent)
            return f"{link[1]}[{link[2]}]({relative}{'' if '#' in address else link[4] or ''})"

        if not self.title and (head := re.match(r"# (.*)\n*(?:> (.*))?", text)):
            self.title, self.subtitle, text = head[1], head[2] or "", text[head.end() :]
        self.parts.append(_LINK.sub(relink, text))

    def add_outputs(self, cell: Cell) -> None:
        """Add a place for each output of a code cell, but for progress bars and warnings."""
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if FIGURE in data:
                shown = figure_html(data[FIGURE])
            elif _WIDGET in data:
                shown = "<p><em>This is live in JupyterLab.</em></p>"
            elif "text/html" in data:
                shown = "".join(data["text/html"])
            elif (
                text := output["text"] if output.get("name") == "stdout" else data.get("text/plain")
            ):
                shown = f"<pre>{html.escape(''.join(text))}</pre>"
            else:
                continue
            self.parts.append(
                f'```{{=html}}\n<div class="output">OUTPUT-{len(self.outputs)}</div>\n```'
            )
            self.outputs.append(shown)

    def add_example(self, cell: Cell) -> None:
        """Add a code cell, and its outputs."""
        self.parts.append(f"````python\n{cell['source']}\n````")
        self.add_outputs(cell)

    def markdown(self) -> str:
        """What Quarto renders."""
        front = {"title": self.title, "subtitle": self.subtitle}
        lines = "".join(f"{key}: {json.dumps(text)}\n" for key, text in front.items() if text)
        return "\n\n".join([f"---\n{lines}---", *self.parts]) + "\n"


def guide_page(source: Path) -> Page:
    """A Markdown file."""
    page = Page(str(address_of(source)))
    page.add_prose(source.read_text(), source)
    return page


def notebook_page(source: Path, cells: Sequence[Cell]) -> Page:
    """A notebook with all its code in view."""
    page = Page(str(address_of(source)))
    for cell in cells:
        if cell["cell_type"] == "markdown":
            page.add_prose(cell["source"], source)
        else:
            page.add_example(cell)
    return page


def _parameter_rows(experiment: Experiment) -> Iterator[str]:
    for own in experiment.parameters.values():
        default = ", ".join(map(str, own.default)) if isinstance(own.default, list) else own.default
        about = re.sub(r"([^\w\s])", r"\\\1", own.help)
        yield f"| `{own.name}` | `{str(default).replace('None', 'none')}` | {about} |"


def experiment_page(experiment: Experiment, cells: Sequence[Cell]) -> Page:
    """The report of an experiment's default run, with its code folded and its parameters listed."""
    page = Page(str(address_of(experiment.path)))
    for number, cell in enumerate(cells):
        if cell["cell_type"] == "markdown":
            page.add_prose(cell["source"], experiment.path)
        elif not {"parameters", "injected-parameters"} & {*cell["metadata"].get("tags", [])}:
            page.parts.append(_folded(cell["source"], "Code"))
            page.add_outputs(cell)
        if not number:
            page.parts.append(
                f"This page is the result of `brainnb run {experiment.name}` with the default "
                "[parameters](#parameters-of-this-experiment)."
            )
    table = ["| name | default | meaning |", "|---|---|---|", *_parameter_rows(experiment)]
    page.parts += ["## Parameters {#parameters-of-this-experiment}", "\n".join(table)]
    return page


def package_page(package: str, about: str, notebooks: Mapping[Path, Sequence[Cell]]) -> Page:
    """A section for each source notebook: prose, definitions with their source folded, examples."""
    page = Page(f"api/{package}.md", f"brainnb.{package}", about)
    for source, (head, *cells) in notebooks.items():
        module = str(module_of(cells))
        title, _, rest = re.sub(r"^- \w+: .*$", "", head["source"], flags=re.M).partition("\n")
        page.add_prose(f"#{title} {{#{module}}}\n\n[`{module}`]{{.module}}\n{rest}", source)
        for cell in cells:
            if cell["cell_type"] == "markdown":
                page.add_prose(re.sub(r"^(?=#+ )", "#", cell["source"], flags=re.M), source)
            elif not cell["source"].startswith("#|"):
                page.add_example(cell)
            elif code := cell["source"].partition("\n")[2]:
                page.parts += [describe(code, module), _folded(code, "Source")]
    return page


def names_page(packages: Sequence[Page]) -> Page:
    """The names that `import brainnb` gives, and the packages behind them."""
    page = Page(
        "api/index.md", "API reference", "From the notebooks that are the package's source."
    )
    names = []
    for name in sorted(dir(brainnb), key=str.lower):
        found = getattr(brainnb, name)
        link = f"{found.__module__.split('.')[1]}.md#{found.__module__}.{name}"
        purpose = " ".join((found.__doc__ or "").split("\n\n")[0].split())
        names.append(f"| [`{name}`]({link}) | {purpose} |")
    rows = [f"| [`{own.title}`]({Path(own.address).name}) | {own.subtitle} |" for own in packages]
    page.parts += ["## Names", "\n".join(["| `brainnb.` | |", "|---|---|", *names])]
    page.parts += ["## Packages", "\n".join(["| package | job |", "|---|---|", *rows])]
    return page
