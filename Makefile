PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: book lab test lint check-book

# These two install no torch.
book: $(VENV)/installed-light
	$(BIN)/ocdlib book

lab: $(VENV)/installed-light
	$(BIN)/ocdlib notebooks chapters
	$(BIN)/jupyter lab --allow-root chapters

test: $(VENV)/installed
	$(BIN)/pytest -n 2 -m "not slow"

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Needs a built book, Chromium and Firefox: looks at every page, reruns every download, and installs both packages.
# A third worker computes while the installs wait for the network.
check-book: $(VENV)/installed
	$(BIN)/pytest -n 3 --dist worksteal -m slow

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-light: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[notebooks]"
	touch $@

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/installed-light
