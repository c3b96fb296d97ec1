PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint examples reference floors benchmark

demo: .venv/installed
	$(BIN)/flkit vertical pima --clients 2
	$(BIN)/flkit horizontal run --dataset digits --local-epochs 5

test: .venv/installed-dev
	$(BIN)/pytest

quick: .venv/installed-dev
	$(BIN)/pytest -m "not slow"

examples: .venv/installed-dev
	$(BIN)/python .ci/examples.py

reference: .venv/installed-dev
	$(BIN)/python docs/make_reference.py
	$(BIN)/python docs/make_stubs.py

# A wheel, in an environment of its own that has every dependency at its lower bound.
floors:
	$(PYTHON) -m venv --clear build/floors
	sed -nE 's/^ +"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > build/floors/pins.txt
	build/floors/bin/pip install -c build/floors/pins.txt '.[dev]'
	build/floors/bin/pytest -m "not slow"
	build/floors/bin/python .ci/examples.py

# mypy and import-linter find the packages under their installed name through the link.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typing && ln -sfn ../.. .venv/typing/flkit
	cd .venv/typing && ../../$(BIN)/mypy --config-file ../../pyproject.toml
	cd .venv/typing && ../../$(BIN)/mypy --config-file ../../pyproject.toml flkit/*/__init__.pyi
	cd .venv/typing && ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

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
