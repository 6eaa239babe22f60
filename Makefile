PYTHON ?= python3
BIN := .venv/bin
# The stand-in for CuPy is checked against this wheel, which needs the second to be imported.
# They are kept off the path, where every process would import them.
CUPY := cupy-cuda13x==14.2.0 cuda-pathfinder==1.10.2

.PHONY: lab test demo course lint benchmark

# From the root, where the lessons' links to docs/ lead somewhere.
lab: .venv/lab
	$(BIN)/jupyter lab --allow-root --LabApp.default_url=/lab/tree/notebooks/01-tour.ipynb

test: .venv/development
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadgroup

demo: .venv/development
	$(BIN)/jupyter nbconvert --execute --ExecutePreprocessor.store_widget_state=False --to html --output-dir build notebooks/01-tour.ipynb

course: .venv/development
	$(BIN)/python scripts/course.py --store

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/development
	$(BIN)/pip install numba
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "polymagic needs Python 3.11 or newer; try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/lab: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[lab,mlir]'
	touch $@

.venv/development: pyproject.toml requirements-dev.txt Makefile | $(BIN)/pip
	$(BIN)/pip install --quiet --editable . --requirement requirements-dev.txt
ifeq ($(shell uname -s),Linux)
	rm -rf .venv/cupy
	$(BIN)/pip install --quiet --no-deps --target .venv/cupy $(CUPY)
endif
	touch $@
