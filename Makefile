PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest
PEERS := $(VENV)/peers
# The last Python for which both CatBoost and PyBNesian are built: a version, or a path.
PEERS_BASE ?= 3.13

.PHONY: demo test test-quick test-lowest lint docs bench peers

demo: $(VENV)/installed
	$(BIN)/bayes-tasks run configs/credit.yaml

test: $(VENV)/installed-test
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

test-quick: $(VENV)/installed-test
	$(BIN)/pytest -n 2 --dist loadfile -m "not prefect_server and not slow"

# The oldest release of each library that pyproject.toml allows, in an environment of its own.
test-lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--editable ".[delta,excel,s3,sftp,sql]"
	$(BIN)/uv pip freeze --quiet --python $(LOWEST) --exclude-editable > $(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/pins.txt --editable ".[test]"
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(LOWEST)/bin/pytest -n 3 --dist loadfile $(TESTS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-test
	$(BIN)/python docs/scripts/write_settings_page.py
	$(BIN)/python docs/scripts/write_api_page.py

bench: $(VENV)/installed-bench peers
	PEERS_PYTHON=$(PEERS)/bin/python $(BIN)/python -m benchmarks

peers: $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --no-project --python $(PEERS_BASE) $(PEERS)
	$(BIN)/uv pip install --quiet --python $(PEERS) --group peers

# uv installs in seconds what pip takes minutes over.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$*]"
	touch $@
