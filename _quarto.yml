project:
  type: website
  output-dir: _docs
  render:
    - nbs/index.ipynb
    - nbs/guides/*.md

website:
  title: brainnb
  description: Predict brain activity during film watching, from notebooks
  sidebar:
    contents:
      - nbs/index.ipynb
      - section: Guides
        contents: nbs/guides/*.md

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml  # needs no script from the network
