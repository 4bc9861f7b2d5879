"""The documentation site that `make docs` has built, opened from disk."""

from urllib.parse import unquote, urldefrag, urlsplit

import pytest
from browser import wait_for_figures, watched_page

from website import ROOT, SITE
from website.outputs import fingerprint
from website.pages import address_of
from website.reference import describe


def test_a_run_is_redone_for_the_code_that_it_reaches_and_no_other(monkeypatch):
    notebook, read = ROOT / "nbs/experiments/hrf_simulation.ipynb", type(ROOT).read_bytes
    before = fingerprint(notebook)
    for edited, matters in {
        "solvers.py": True,
        "hemodynamics.py": True,
        "comparison.py": False,
    }.items():
        monkeypatch.setattr(
            type(ROOT),
            "read_bytes",
            lambda path, name=edited: read(path) + b"#" * (path.name == name),
        )
        assert (fingerprint(notebook) != before) == matters


def test_the_reference_has_signatures_and_parameters():
    docstring = '"""Does.\n\n Parameters\n ----------\n a\n     One,\n     two.\n """'
    code = f"def f(a: int, *, b=1) -> str:\n {docstring}\ndef _g(): ..."
    text = describe(code, "m")
    assert "#m.f" in text and "f(a: int, *, b = 1) -> str" in text and "`a`\n:   One, two." in text
    assert "_g" not in text


@pytest.mark.browser
def test_every_page_opens_offline_and_every_link_leads_somewhere():
    sources = [*ROOT.glob("nbs/[!.]*/*.md"), *ROOT.glob("nbs/**/[!.]*/*.ipynb")]
    wanted = {
        ("the sources", f"{SITE.as_uri()}/{address_of(s).replace('.md', '.html')}") for s in sources
    }
    anchors = {}
    with watched_page() as page:
        for file in sorted(SITE.rglob("*.html")):
            page.goto(file.as_uri())
            assert wait_for_figures(page) or file.parent.name != "experiments", file
            assert not page.get_by_text("OUTPUT-0", exact=True).count()
            anchors[file.as_uri()] = {
                "",
                *page.eval_on_selector_all("[id]", "all => all.map(e => e.id)"),
            }
            links = page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)")
            wanted |= {(file.name, link) for link in links if urlsplit(link).scheme == "file"}
    broken = [
        (origin, link)
        for origin, link in sorted(wanted)
        if unquote(urldefrag(link).fragment) not in anchors.get(urldefrag(link).url, ())
    ]
    assert not broken, "Run `make docs`." if not anchors else broken
