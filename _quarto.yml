# `make docs` executes the notebooks, writes the pages and _sidebar.yml into _proc/site beside a
# copy of this file, renders them there, and puts the finished site in _docs/.
project:
  type: website
  output-dir: _docs

metadata-files: [_sidebar.yml]

website:
  title: brainnb
  description: Predict brain activity during film watching, from notebooks
  sidebar:
    style: docked
    search: true
    collapse-level: 1

format:
  html:
    # The guides are also read on GitHub, so lists and anchors follow its rules.
    from: markdown+lists_without_preceding_blankline+gfm_auto_identifiers-citations-implicit_figures
    theme: [default, theme.scss]  # the other themes load fonts from the network
    html-math-method: mathml  # needs no script from the network
    code-overflow: wrap
    toc: true
    toc-depth: 2
    tbl-colwidths: false
    grid:
      sidebar-width: 260px
      body-width: 1000px
      margin-width: 220px
