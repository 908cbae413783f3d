PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint docs gpu

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg pyproject.toml .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/vlp-hf demo

# One thread each: the models are tiny, so processes scale where threads do not.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist loadfile -rs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

# Uses the Python at hand and installs nothing, as GPU machines often have no network.
gpu:
	PYTHONPATH=src $(PYTHON) benchmarks/gpu.py $(PHOTOS)
	PYTHONPATH=src $(PYTHON) -m pytest --quiet --noconftest tests/speed/test_devices.py
