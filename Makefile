PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(wildcard kernels/*)

.PHONY: setup demo test lint validate bench bench-quick clean

setup: $(VENV)/.built

$(VENV)/.built: pyproject.toml setup.py $(KERNELS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/bhgen simulate ibri --out demo/study
	$(BIN)/bhgen ibri --config demo/study.toml --report

test: setup
	$(BIN)/python -m pytest -q -n auto

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint kernels
	$(BIN)/mypy

validate: setup
	$(BIN)/python -m validation $(ONLY)

bench: setup
	$(BIN)/python -m benchmarks $(ONLY)

bench-quick: setup
	$(BIN)/python -m benchmarks --quick $(ONLY)

clean:
	rm -rf $(VENV) build demo *.egg-info bhgen_cli/kernels/*.so
