PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint bench

demo: .venv/.local
	$(BIN)/pytest --skillopt-train example_suites/helpdesk

test: .venv/.dev
	$(BIN)/pytest -n 2 $(ARGS)

test-all: .venv/.local
	$(BIN)/pytest -n 2 --slow $(ARGS)

lint: .venv/.local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.local
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.dev: pyproject.toml requirements-dev.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "This needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

.venv/.local: .venv/.dev requirements-local.txt
	$(BIN)/pip install --quiet -r requirements-local.txt
	touch $@
