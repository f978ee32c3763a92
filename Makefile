PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lab lint install lock reference

run: install  ## the whole series; pass options as in: make run ARGS="--data maps"
	$(BIN)/tbm run $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lab: install
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

lock:  ## after changing the dependencies in pyproject.toml; needs uv
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.txt

reference: install  ## renew the executed demo that git keeps, without its models, maps or this checkout's path
	$(BIN)/tbm run --out papermill_runs/for-reference
	rm -rf papermill_runs/reference && mkdir papermill_runs/reference
	cd papermill_runs/for-reference && for file in *.ipynb report.html results.csv run.json; do \
		sed 's|$(CURDIR)/||g; s|for-reference|reference|g' $$file > ../reference/$$file; done
