# Each target sets up what it needs: a virtual environment in .venv, and CmdStan if there is none.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint clean

demo: .venv/installed
	$(BIN)/sandwich-stan demo

# Compiling is most of a cold run. At level 1 it takes a quarter less time, and the programs run about as fast.
test: export SANDWICH_STAN_OPTIMIZATION ?= 1
test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

# For daily work: tests that compile nothing.
quick: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 8 tests/stats tests/language tests/reporting \
		tests/test_cache.py $(addprefix tests/engine/test_,data.py stanc.py toolchain.py)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed
