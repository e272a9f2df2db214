VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint benchmark study notebooks docs

install: $(VENV)/.installed $(VENV)/.kernels

$(VENV)/.installed: pyproject.toml
	@test -x $(BIN)/python || { python=$$(sh scripts/find-python) && "$$python" -m venv $(VENV); }
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	@touch $@

# Numba's cache notices a change to a kernel's own file, but not to the files that it calls.
$(VENV)/.kernels: $(wildcard bayesbandit/*.py bayesbandit/*/*.py) | $(VENV)/.installed
	@find bayesbandit -name '*.nb[ic]' -delete
	@touch $@

demo: install
	$(BIN)/bayesbandit demo

notebooks: install
	$(BIN)/python -m pip install --quiet --editable '.[notebooks]'
	$(BIN)/jupyter lab notebooks

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

docs: install
	$(BIN)/python scripts/reference.py > docs/api.md
	$(BIN)/python scripts/picture.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: install
	$(BIN)/python -m pip install --quiet --editable '.[benchmark]'
	$(BIN)/python -m benchmarks

study: install
	$(BIN)/python -m benchmarks policies intervals
	$(BIN)/python -m benchmarks.verdicts
