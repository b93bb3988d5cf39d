PYTHON ?= python3
VENV ?= .venv
# CUDA and NCCL are most of the download, so they come only where there is a GPU.
SERVER ?= $(if $(shell command -v nvidia-smi),server,server-cpu)

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo serve test test-engine test-gpu test-install interface lint format chaos bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$(SERVER),dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

serve: $(INSTALLED)
	$(BIN)/boostyard serve

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests whose outcome can depend on the version of XGBoost.
test-engine: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -k 'not production' tests/workers/engine tests/workers/kinds tests/promises/test_stored_states.py

test-gpu: $(INSTALLED)
	$(BIN)/pytest -m gpu

test-install: $(INSTALLED)
	$(BIN)/pytest -m install -k '$(ONLY)' tests/promises

interface: $(INSTALLED)
	$(BIN)/python -m tests.promises.interface

chaos: $(INSTALLED)
	$(BIN)/python -m benchmarks.chaos

bench: $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bench]'
	$(BIN)/python -m benchmarks.compare $(ROWS)

# One module of benchmarks/, such as bench-growth.
bench-%: $(INSTALLED)
	$(BIN)/python -m benchmarks.$*

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
