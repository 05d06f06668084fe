PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The install compiles nothing, so without a cache every process would compile TensorFlow's modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-all lint docs leaderboard benchmark

demo: $(VENV)/.installed
	$(BIN)/python scripts/train_at.py

install: $(VENV)/.installed

test: $(VENV)/.installed
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow"

test-all: $(VENV)/.installed
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/mkdocs build --strict

leaderboard: $(VENV)/.installed
	$(BIN)/pc-adv leaderboard check docs/records/leaderboard

benchmark: $(VENV)/.installed
	$(BIN)/python scripts/benchmark.py speed

# Compiling every installed module takes longer than unpacking it, and few of them are ever imported.
$(VENV)/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --no-compile --editable ".[dev]"
	touch $@
