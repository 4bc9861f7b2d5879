"""The package as users install it: from a wheel and from git, outside the checkout."""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def modules_of_extras():
    """The installed modules that neither brainnb's dependencies nor theirs provide."""
    seen, pending = {("brainnb", "")}, [(line, "") for line in PROJECT["dependencies"]]
    while pending:
        line, extra = pending.pop()
        needed = Requirement(line)
        if not needed.marker or needed.marker.evaluate({"extra": extra}):
            name = canonicalize_name(needed.name)
            for extra in {"", *needed.extras}:
                if (name, extra) not in seen:
                    seen.add((name, extra))
                    pending += [(line, extra) for line in requires(name) or []]
    return [
        module
        for module, providers in packages_distributions().items()
        if module not in sys.stdlib_module_names
        and not any((canonicalize_name(name), "") in seen for name in providers)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_and_gives_out_its_notebooks(tmp_path, source):
    """The new environment borrows this one's dependencies, but not its extras or its editable install."""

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
    hidden = modules_of_extras()
    assert "ipywidgets" in hidden
    hide = f"import sys; sys.modules |= dict.fromkeys({hidden})"  # None cannot be imported
    (site / "borrowed.pth").write_text(f"{sysconfig.get_path('purelib')}\n{hide}")
    assert run(python, "-c", "import brainnb; print(brainnb.__file__)").startswith(str(site))

    assert "report.html" in run(brainnb, "run", "benchmark", "models=rr-ar", "--out", "run")
    if source == "wheel":
        assert "report.html" in run(brainnb, "run", "regional", "--out", "maps")
    run(brainnb, "copy")
    copied, own = (
        sorted(f.name for f in (p).glob("*.ipynb"))
        for p in (tmp_path / "notebooks", ROOT / "nbs/experiments")
    )
    assert copied == own
