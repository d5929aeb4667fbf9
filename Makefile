PYTHON ?= python3
BIN := .venv/bin

.PHONY: install install-dev run test lint docs

install: .venv/installed-notebook
install-dev: .venv/installed-dev

.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing amortix[$*] into .venv; the first time takes a minute or more"
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

run: install
	$(BIN)/amortix serve $(ARGS)

test: install-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install-dev
	rm -rf docs/_build docs/reference/python
	$(BIN)/sphinx-build -M html docs docs/_build --quiet --fail-on-warning
