"""The package as users install it: from a wheel and from git, outside the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_and_gives_out_its_notebooks(tmp_path, source):
    """The new environment borrows this one's dependencies, but not its editable install."""

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    venv.create(tmp_path / "env", symlinks=True)
    python, brainnb, pip = (
        tmp_path / "env/bin/python",
        tmp_path / "env/bin/brainnb",
        [sys.executable, "-m", "pip"],
    )
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(*pip, "--python", python, "install", "--no-deps", package)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import brainnb; print(brainnb.__file__)").startswith(str(site))

    assert "report.html" in run(brainnb, "run", "benchmark", "models=rr-ar", "--out", "run")
    run(brainnb, "copy")
    copied, own = (
        sorted(f.name for f in (p).glob("*.ipynb"))
        for p in (tmp_path / "notebooks", ROOT / "nbs/experiments")
    )
    assert copied == own
