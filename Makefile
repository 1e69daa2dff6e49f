PYTHON ?= python3
BIN := .venv/bin
# With bytecode, pytest rewrites a test file's asserts once, and not in every worker of every run.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q

.PHONY: demo test test-full test-fast lint bench soak compiled

demo: .venv/installed
	$(BIN)/signaldb demo

test: compiled
	$(PYTEST) -n 2 --dist loadfile

test-full: compiled
	$(PYTEST) -n 2 --dist loadfile --full

test-fast: compiled
	$(PYTEST) -n 2 --dist loadfile -m fast

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: compiled
	$(BIN)/python benchmarks/run.py $(ARGS)

soak: compiled
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,soak]'
	$(PYTEST) -n 2 --dist loadfile --full -m slow

# As an installed wheel is. Under PYTHONDONTWRITEBYTECODE every start would otherwise compile the source.
compiled: .venv/installed
	$(BIN)/python -m compileall -q cli libs migrations services web

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
