PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
KERNELS := $(shell find kernels -type f)

.PHONY: setup demo test lint validate bench bench-quick bench-large
.PHONY: test-bounds test-oldest test-install test-slurm clean

setup: $(VENV)/.built

$(VENV)/.built: pyproject.toml setup.py $(KERNELS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q bhgen_cli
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

bench-large: setup
	$(BIN)/python -m benchmarks --large $(ONLY)

# These two test a copy of the sources, so that this checkout's kernels stay as they are.
COPY = rm -rf build/$@ && mkdir -p build/$@/bhgen && ln -s $(abspath ../shared) build/$@/shared && \
	git ls-files | tar -cT - | tar -xC build/$@/bhgen

test-bounds:
	$(COPY)
	BHGEN_BOUNDSCHECK=1 $(MAKE) -C build/$@/bhgen test

test-oldest:
	$(COPY)
	sed -i '/^dependencies/,/^]/s/>=/==/' build/$@/bhgen/pyproject.toml
	$(MAKE) -C build/$@/bhgen test

test-install: setup
	$(BIN)/python -m pip install --quiet build
	$(BIN)/python -m pytest -q tests/system/test_install.py

test-slurm: setup
	$(BIN)/python -m pip install --quiet 'snakemake-executor-plugin-slurm>=2.8'
	scripts/with-slurm $(BIN)/python -m pytest -q tests/system/test_slurm.py

clean:
	rm -rf $(VENV) build demo *.egg-info bhgen_cli/kernels/*.so
