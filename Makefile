PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint bench

demo: $(VENV)/.local
	$(BIN)/pytest --skillopt-train example_suites/helpdesk

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 $(ARGS)

test-all: $(VENV)/.local
	$(BIN)/pytest -n 2 --slow $(ARGS)

lint: $(VENV)/.local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.local
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.dev: pyproject.toml requirements-dev.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "This needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

$(VENV)/.local: $(VENV)/.dev requirements-local.txt
	$(BIN)/pip install --quiet -r requirements-local.txt
	touch $@
