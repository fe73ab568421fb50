PYTHON ?= python3
VENV ?= .venv
OLDEST := target/oldest
BIN := $(VENV)/bin
DEVELOP := VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release --quiet
# The whole workspace gives its dependencies the features that maturin's build gave them, so that
# they are not compiled again.
CARGO_TEST := cargo test --release --quiet --workspace --exclude fdvf-benches
# Tests start many processes, each of which would otherwise compile every module again.
KEEP_BYTECODE := PYTHONDONTWRITEBYTECODE=
REQUIREMENTS := import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*project["dependencies"], *project["optional-dependencies"]["dev"], sep="\n")

.PHONY: compile build test test-rust test-python test-oldest demo lint lint-rust lint-python \
	wheel install-test

$(BIN)/maturin:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet maturin

# The demo needs none of the tools that the tests do. They are installed apart from the build, so
# that `make -j` does both at once.
$(VENV)/.dev: pyproject.toml $(BIN)/maturin
	$(BIN)/python -c '$(REQUIREMENTS)' >$@.txt
	$(BIN)/pip install --quiet --no-compile --requirement $@.txt
	touch $@

compile: $(BIN)/maturin
	$(DEVELOP) --skip-install

build: $(BIN)/maturin
	$(DEVELOP)

test: test-rust test-python

test-rust: compile
	$(CARGO_TEST)
	FDVF_FAST_PORTABLE=1 $(CARGO_TEST)

test-python: $(VENV)/.dev compile
	$(DEVELOP)
	$(KEEP_BYTECODE) $(BIN)/pytest -q --numprocesses auto

# Each lower bound in pyproject.toml becomes the version that is installed.
test-oldest: $(BIN)/maturin
	rm -rf $(OLDEST)
	$(PYTHON) -m venv $(OLDEST)
	sed -nE '/^dependencies/,/^\[tool/s/[^"]*"([A-Za-z._-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml \
		>$(OLDEST)/bounds.txt
	$(BIN)/maturin build --release --quiet --out $(OLDEST)/wheel
	$(OLDEST)/bin/pip install --quiet --only-binary :all: --constraint $(OLDEST)/bounds.txt \
		"$$(ls $(OLDEST)/wheel/*.whl)[dev]"
	$(KEEP_BYTECODE) $(OLDEST)/bin/pytest -q --numprocesses auto

demo: build
	$(BIN)/python examples/demo.py

lint: lint-python lint-rust

lint-python: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# In the release profile, it finds the build scripts and the macros already compiled.
lint-rust: compile
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(BIN))/python cargo clippy --release --quiet --workspace --all-targets \
		-- -D warnings

wheel: $(BIN)/maturin
	$(BIN)/maturin build --release --out dist

install-test:
	PYTHON=$(PYTHON) tests/clean_install.sh
