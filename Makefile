PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
JOBS ?= logical

.PHONY: run test test-lab test-slow test-host test-advice check benchmark docs bundle test-bundle

run: .venv/installed
	@$(BIN)/vmtop $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses $(JOBS) --maxprocesses 8 --dist worksteal $(ARGS)

# One at a time, because most lab tests see every guest on the machine.
test-lab: .venv/installed-dev
	$(BIN)/pytest --override-ini testpaths=tests/lab -m 'not slow' $(ARGS)

test-slow: .venv/installed-dev
	$(BIN)/pytest --override-ini testpaths=tests/lab -m slow $(ARGS)

# Too slow for CI, which replays what it saves with ARGS=--save-fixtures.
test-host: .venv/installed-dev
	$(BIN)/pytest --override-ini testpaths=tests/host $(ARGS)

# Runs the commands that findings print, against real guests. Too slow for CI.
test-advice: .venv/installed-dev
	$(BIN)/pytest --override-ini testpaths=tests/advice $(ARGS)

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

benchmark: build/peers/installed
	build/peers/bin/python -m benchmarks $(ARGS)

docs: .venv/installed
	$(BIN)/python -m scripts.reference
	$(BIN)/python -m scripts.animation

bundle:
	$(PYTHON) scripts/bundle.py

test-bundle: bundle .venv/installed-dev
	$(BIN)/pytest tests/lab/check_bundle.py

$(BIN)/pip:
	$(PYTHON) scripts/make_venv.py .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed

# Uses the distribution's Python, as glances does. A pyenv build is not optimized.
build/peers/installed: pyproject.toml
	/usr/bin/python3 scripts/make_venv.py build/peers
	build/peers/bin/pip install --quiet --editable '.[dev]'
	@touch $@
