PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin

# Or every process that the tests start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs gpu test static pytest

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps trackeval  # it asks for a second OpenCV
	touch $@

demo: install
	$(BIN)/compogen demo --out runs/demo

docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# On a machine with a CUDA card. PHOTOS holds coco/ and office/.
gpu: install
	$(BIN)/pytest -q --numprocesses $(WORKERS) tests/cuda
	$(BIN)/python -m benchmarks.card $(PHOTOS)

# Side by side, since the static checks use one core, and so do the last of the tests.
test: install
	$(MAKE) --jobs 2 static pytest

static: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(MAKE) docs

pytest: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses $(WORKERS) --dist loadfile
