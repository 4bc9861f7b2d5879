"""The documentation site. `make docs` builds it into _docs/."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SCRATCH, SITE = ROOT / "_proc", ROOT / "_docs"
