PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/flkit vertical pima --clients 2
	$(BIN)/flkit horizontal run --dataset digits --local-epochs 5

test: .venv/installed-dev
	$(BIN)/pytest

# mypy finds the packages under their installed name through the link.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typing && ln -sfn ../.. .venv/typing/flkit
	cd .venv/typing && ../../$(BIN)/mypy --config-file ../../pyproject.toml

benchmark: .venv/installed-benchmark
	$(BIN)/python benchmarks/compare.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[$*]'
	touch $@ .venv/installed
