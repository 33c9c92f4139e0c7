PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest -n 2 --dist loadfile

# Tests start many processes, and each would otherwise compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-static test-all test-slow test-unit

demo: .venv/has-base
	$(BIN)/millsight demo

test: .venv/has-dev
	$(MAKE) --jobs 2 test-static test-all

test-static: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes oxlint@1.101.0 --deny-warnings src/millsight/web/static
	npx --yes oxlint@1.101.0 --deny-warnings --allow no-unused-vars src/millsight/report/templates
	npx --yes --package typescript@5.9.3 tsc --project jsconfig.json

test-all: .venv/has-dev
	$(PYTEST) --no-loadscope-reorder -m "not slow"

test-slow: .venv/has-dev
	$(PYTEST) -m slow

test-unit: .venv/has-dev
	$(PYTEST) tests/unit

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/has-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile --editable ".[train,dev]"
	touch $@
