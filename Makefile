PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
LOWEST := $(CURDIR)/.venv/lowest
COMPILE := uv pip compile pyproject.toml --python-version 3.13 --upgrade --no-header --no-annotate --quiet

define CHECK_PYTHON
import platform, shutil, sys
if platform.system() == "Darwin" and platform.machine() == "x86_64":
    sys.exit("TensorFlow is no longer built for Intel Macs. Use Google Colab (see docs/install.md) or a Linux machine. "
             "On an Apple silicon Mac, this Python is an Intel build: install an arm64 one.")
if not (3, 13) <= sys.version_info[:2] <= (3, 14):
    sys.exit("This is Python %d.%d, and the project needs 3.14 or 3.13, since TensorFlow has no build for a later one. "
             "Install one beside it, and name it: make run PYTHON=python3.14" % sys.version_info[:2])
if sys.version_info[:2] == (3, 14) and not shutil.which("cc"):
    sys.exit("On Python 3.14 the tfce library is built from source, and there is no C compiler. Install one (on Debian "
             "or Ubuntu, build-essential), or use Python 3.13: make run PYTHON=python3.13")
endef
export CHECK_PYTHON

.PHONY: run test test-lowest lab lint install install-lowest lock reference site

run: install  ## the whole series; pass options as in: make run ARGS="--data maps"
	$(BIN)/tbm run $(ARGS)

test: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

test-lowest: install-lowest  ## the wheel, with the oldest Python and libraries that pyproject.toml allows, away from the checkout
	$(BIN)/uv pip install --quiet --python "$(LOWEST)" --reinstall-package tbm-helpers --constraint .ci/lowest.txt .
	study=$$(mktemp -d) && trap 'rm -rf "$$study"' EXIT && cd "$$study" && "$(LOWEST)/bin/tbm" run --profile smoke $(ARGS)
	"$(LOWEST)/bin/pytest" --quiet tests/series/test_locks.py

lab: install
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c "$$CHECK_PYTHON"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

install-lowest: install
	$(BIN)/uv venv --quiet --allow-existing --python 3.13 "$(LOWEST)"
	$(BIN)/uv pip install --quiet --python "$(LOWEST)" --requirement .ci/lowest.txt pytest hypothesis

lock:  ## after changing the dependencies in pyproject.toml; needs uv
	$(COMPILE) --extra dev --universal --output-file requirements.txt
	$(COMPILE) --extra dask --resolution lowest-direct --only-binary :all: --output-file .ci/lowest.txt

site: install  ## the manual, the API reference and the executed demo, as site/index.html
	$(BIN)/pip install --quiet --constraint requirements.txt --editable ".[site]"
	$(BIN)/sphinx-build --quiet --conf-dir docs . site
	echo '<meta http-equiv="refresh" content="0; url=README.html">' > site/index.html

reference: install  ## renew the executed demo that git keeps, without its models, maps or this checkout's path
	$(BIN)/tbm run --out papermill_runs/for-reference
	rm -rf papermill_runs/reference && mkdir papermill_runs/reference
	cd papermill_runs/for-reference && for file in *.ipynb report.html results.csv run.json; do \
		sed 's|$(CURDIR)/||g; s|for-reference|reference|g' $$file > ../reference/$$file; done
