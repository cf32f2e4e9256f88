PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-deepinv lint docs dist benchmark

demo: .venv/.package
	$(BIN)/sunlayer demo

# The tests' arrays are small, so processes use the cores better than threads do.
# A file stays in one process, so that its models are fitted once.
test: .venv/.development
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile -m 'not slow'

test-slow: .venv/.development
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 -m slow

test-deepinv: .venv-deepinv/.installed
	.venv-deepinv/bin/pytest tests/deepinv/test_deepinv.py

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.development
	$(BIN)/mkdocs build --strict

# The wheel is built from the source archive, so this also shows that the archive is complete.
dist: .venv/.development
	rm -rf dist
	$(BIN)/python -m build --no-isolation
	$(BIN)/twine check --strict dist/*

benchmark: .venv/.development .venv-peers/.installed
	$(BIN)/python -m benchmarks --peers .venv-peers/bin/python

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.package: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[all,benchmark,dev,docs]'
	touch $@ .venv/.package

# deepinv needs torchvision, which does not load beside the CPU build of torch that CI uses.
.venv-deepinv/.installed: pyproject.toml tests/deepinv/requirements.txt
	$(PYTHON) -m venv .venv-deepinv
	.venv-deepinv/bin/python -m pip install --quiet --editable '.[deepinv]' \
		--requirement tests/deepinv/requirements.txt
	touch $@

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@
