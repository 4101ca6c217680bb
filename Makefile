VERSION := $(shell cat .python-version)
ifeq ($(OS),Windows_NT)
PYTHON ?= py -$(VERSION)
BIN := .venv/Scripts
else
PYTHON ?= python$(VERSION)
BIN := .venv/bin
endif

# On Linux, PyPI's torch brings 4 GB of CUDA libraries, and cannot start without them. So a machine with no NVIDIA
# driver tries PyTorch's own index first. `make TORCH_INDEX=` goes straight to PyPI.
ifeq ($(shell uname)$(shell command -v nvidia-smi),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

.PHONY: install demo test

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	@$(PYTHON) -c "" || { echo "digitus needs Python $(VERSION). Get it from python.org or with 'uv python install $(VERSION)', or name it: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv --clear .venv
ifneq ($(TORCH_INDEX),)
	$(BIN)/pip install --quiet --no-deps --retries 0 --timeout 10 --index-url $(TORCH_INDEX) torch torchvision || echo "Taking torch from PyPI instead."
endif
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/digitus demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
