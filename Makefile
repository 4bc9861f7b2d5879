PYTHON ?= python3
BIN := .venv/bin
# `$(call install,EXTRAS)` also leaves a stamp, so each set of extras installs once.
install = $(BIN)/pip install --quiet --constraint constraints.txt --editable '.$(1)' && touch $@
NEEDS := pyproject.toml constraints.txt | $(BIN)/pip

# An installed Quarto, or else conda-forge's, which micromamba puts in .venv.
QUARTO ?= $(or $(shell command -v quarto),micromamba run --prefix $(CURDIR)/.venv/quarto quarto)

.PHONY: demo test lab docs bench export lint

demo: .venv/base.installed  ## Run the benchmark on simulated data
	@$(BIN)/brainnb run benchmark

test: .venv/dev.installed  ## Run the tests and the examples in the source notebooks
	$(BIN)/nbdev-test nbs/api --n-workers 2
	$(BIN)/nbdev-test nbs/index.ipynb
	$(BIN)/pytest

lab: .venv/lab.installed  ## Open the notebooks in JupyterLab
	$(BIN)/jupyter lab nbs/index.ipynb --notebook-dir .

docs: .venv/dev.installed $(if $(findstring .venv/quarto,$(QUARTO)),.venv/quarto)  ## Build the site into _docs/
	$(BIN)/python -m website $(QUARTO)

bench: .venv/bench.installed .venv/lab.installed .venv/browser.installed  ## Time brainnb beside its peers; `make bench ONLY=balloon` for one
	$(BIN)/python -m benchmarks $(ONLY)

export: .venv/dev.installed  ## Format and clean the notebooks, and write brainnb/ from them
	$(BIN)/ruff format --quiet
	find nbs -name '*.ipynb' -exec $(BIN)/nbstripout --keep-id {} +
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

lint: .venv/dev.installed  ## Check style, types, and that brainnb/ is the notebooks' export
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/mypy website
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/check-export

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/quarto: | $(BIN)/pip
	@command -v micromamba >/dev/null || { echo "make docs needs quarto or micromamba." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --override-channels -c conda-forge quarto=1.9

.venv/base.installed: $(NEEDS)
	@echo "Installing brainnb into .venv (a few minutes, once)"
	@$(call install,)

.venv/%.installed: $(NEEDS)
	@echo "Installing brainnb[$*] into .venv"
	@$(call install,[$*])
