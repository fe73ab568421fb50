PYTHON ?= python3
VENV ?= .venv
OLDEST := target/oldest
BIN := $(VENV)/bin
DEVELOP := VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release --quiet

.PHONY: build test test-oldest demo lint wheel install-test

$(BIN)/maturin:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet maturin

# The demo needs none of the tools that the tests do.
$(VENV)/.dev: pyproject.toml $(BIN)/maturin
	$(DEVELOP) --extras dev
	touch $@

build: $(BIN)/maturin
	$(DEVELOP)

test: $(VENV)/.dev build
	cargo test --release --quiet
	$(BIN)/pytest -q

# Each lower bound in pyproject.toml becomes the version that is installed.
test-oldest: $(BIN)/maturin
	rm -rf $(OLDEST)
	$(PYTHON) -m venv $(OLDEST)
	sed -nE '/^dependencies/,/^\[tool/s/[^"]*"([A-Za-z._-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml \
		>$(OLDEST)/bounds.txt
	$(BIN)/maturin build --release --quiet --out $(OLDEST)/wheel
	$(OLDEST)/bin/pip install --quiet --only-binary :all: --constraint $(OLDEST)/bounds.txt \
		"$$(ls $(OLDEST)/wheel/*.whl)[dev]"
	$(OLDEST)/bin/pytest -q

demo: build
	$(BIN)/python examples/demo.py

lint: $(VENV)/.dev build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYO3_PYTHON=$(abspath $(BIN))/python cargo clippy --workspace --all-targets -- -D warnings
	cargo fmt --all --check

wheel: $(BIN)/maturin
	$(BIN)/maturin build --release --out dist

install-test:
	PYTHON=$(PYTHON) tests/clean_install.sh
