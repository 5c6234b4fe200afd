VENV ?= .venv
# The tested versions. CONSTRAINTS=/dev/null takes the latest release of each library.
CONSTRAINTS ?= constraints.txt
PYTHON_VERSION := $(shell cat .python-version)
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py constraints.txt $(wildcard rretina/geometry/csrc/*)
PIP_INSTALL := PIP_BUILD_CONSTRAINT=$(abspath $(CONSTRAINTS)) $(BIN)/python -m pip install -c $(CONSTRAINTS)

.PHONY: demo test lint install

demo: install
	$(BIN)/rretina demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/.installed

$(BIN)/python$(PYTHON_VERSION):
	sh tools/create_venv.sh $(VENV) $(PYTHON_VERSION) $(PYTHON)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python$(PYTHON_VERSION)
	$(PIP_INSTALL) -e .
	touch $@

$(VENV)/.installed-dev: $(BUILD_INPUTS) | $(BIN)/python$(PYTHON_VERSION)
	$(PIP_INSTALL) -e ".[dev,geo,onnx,openvino]"
	touch $@ $(VENV)/.installed
