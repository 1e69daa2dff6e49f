PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench soak

demo: .venv/installed
	$(BIN)/signaldb demo

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python benchmarks/run.py $(ARGS)

soak: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,soak]'
	$(BIN)/pytest -q -m slow

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
