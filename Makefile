# Each target first sets up what it needs; only Python 3.14 must be there. RocksDB's binding has no
# build for 3.15.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

# Named for contents, not times, so a fresh clone can reuse an environment. The checkout's path
# counts too, because the editable install points at it.
INSTALLED := $(VENV)/.installed-$(firstword $(shell pwd -P | cat - pyproject.toml constraints.txt | cksum))
DEV_INSTALLED := $(INSTALLED)-dev
PIP_INSTALL := $(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint benchmark wide gpu install

demo: $(INSTALLED)
	$(BIN)/streamer demo

test: $(DEV_INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(DEV_INSTALLED)
	$(BIN)/python -m benchmarks.speed $(ARGS)

wide: $(DEV_INSTALLED)
	$(BIN)/python -m benchmarks.wide $(ARGS)

gpu: $(DEV_INSTALLED)
	$(PIP_INSTALL) -q torch_geometric
	$(BIN)/python -m benchmarks.gpu $(ARGS)

install: $(DEV_INSTALLED)

$(INSTALLED): | $(BIN)/pip
	rm -f $(VENV)/.installed-*
	$(PIP_INSTALL) -e .
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(PIP_INSTALL) -e '.[dev]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || { echo "streamer needs Python 3.14; name it, as in: make PYTHON=/opt/python3.14/bin/python"; exit 1; }
	$(PYTHON) -m venv $(VENV)
