PYTHON ?= python3
VENV ?= .venv
# CUDA and NCCL are most of the download, so they come only where there is a GPU.
SERVER ?= $(if $(shell command -v nvidia-smi),server,server-cpu)

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# A module's tests stay in one process, so that they can share a cluster.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
OTHER_VERSION = $(if $(findstring 3.11.,$(shell $(BIN)/python -V)),3.12,3.11)
# Running the program, rather than looking for it, rules out a pyenv shim that is not active.
OTHER_PYTHON = $(shell PATH="$(CURDIR)/.tools/bin:$$PATH" python$(OTHER_VERSION) -c 'import sys; print(sys.executable)' 2>/dev/null)

.PHONY: install demo serve test test-slow test-engine test-gpu test-images test-install interface lint format chaos bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[$(SERVER),dev]'
# pip would compile on one core, and would include the libraries' own tests and all of plotly.
	$(BIN)/python -m compileall -qq -j 0 -x '/(tests|plotly)/' $(VENV)/lib app workers sdk
	touch $@

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

serve: $(INSTALLED)
	$(BIN)/boostyard serve

test: $(INSTALLED)
	$(PYTEST) -m 'not slow and not install and not images'

# The slow tests, and those of the install. Then the engine's tests run again on the other supported
# Python, because each Python installs a different version of XGBoost.
test-slow: $(INSTALLED)
	@test -n '$(OTHER_PYTHON)' || { echo 'This needs Python $(OTHER_VERSION): see CONTRIBUTING.md.'; exit 1; }
	$(PYTEST) -m slow
	$(MAKE) test-install
	$(MAKE) test-engine PYTHON=$(OTHER_PYTHON) VENV=.venv-$(OTHER_VERSION)

# The tests whose outcome can depend on the version of XGBoost.
test-engine: $(INSTALLED)
	$(PYTEST) -k 'not production' tests/workers/engine tests/workers/kinds tests/sdk/scoring \
		tests/promises/test_stored_states.py

test-gpu: $(INSTALLED)
	$(BIN)/pytest -m gpu

# Output is not captured, because it says which engine and base were used, and the images' sizes.
test-images: $(INSTALLED)
	$(BIN)/pytest -m images --capture no tests/deployment/images

test-install: $(INSTALLED)
	$(BIN)/pytest -m install -k '$(ONLY)' tests/promises

interface: $(INSTALLED)
	$(BIN)/python -m tests.promises.interface

chaos: $(INSTALLED)
	$(BIN)/python -m benchmarks.chaos $(JOBS)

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
