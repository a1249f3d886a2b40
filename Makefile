PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The build of PyTorch that the tests use.
TORCH ?= torch

.PHONY: demo test lint docs check-install

demo: $(VENV)/runnable
	$(BIN)/credit demo

test: $(VENV)/installed
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/mkdocs build

# Minutes, so it is not in CI. For other Pythons or extras, see the script's --help.
check-install:
	$(PYTHON) tests/install/check.py

$(VENV)/runnable: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[cu13]"
	touch $@

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable ".[cu13,test,lint,docs]" "$(TORCH)"
	touch $@ $(VENV)/runnable
