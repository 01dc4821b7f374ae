PYTHON ?= python3
BIN := .venv/bin

.PHONY: book test lint check-book

book: .venv/installed
	$(BIN)/ocdlib book

test: .venv/installed
	$(BIN)/pytest -n 2 -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Needs a built book and Chromium: looks at every page, reruns every download, and installs both packages.
check-book: .venv/installed
	$(BIN)/pytest -n 2 -m slow

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
