PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint docs

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: install
	$(BIN)/amortix serve $(ARGS)

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	rm -rf docs/_build docs/reference/python
	$(BIN)/sphinx-build -M html docs docs/_build --quiet --fail-on-warning
