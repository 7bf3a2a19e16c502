# Each target first sets up what it needs; only Python 3.11 or later must be there.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Named for contents, not times, so a fresh clone can reuse an environment. The checkout's path
# counts too, because the editable install points at it.
INSTALLED := $(VENV)/.installed-$(firstword $(shell pwd -P | cat - pyproject.toml constraints.txt | cksum))

.PHONY: demo test lint benchmark wide gpu install

demo: $(INSTALLED)
	$(BIN)/streamer demo

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed $(ARGS)

wide: $(INSTALLED)
	$(BIN)/python -m benchmarks.wide $(ARGS)

gpu: $(INSTALLED)
	$(BIN)/python -m pip install --disable-pip-version-check -q -c constraints.txt torch_geometric
	$(BIN)/python -m benchmarks.gpu $(ARGS)

install: $(INSTALLED)

$(INSTALLED): | $(BIN)/pip
	rm -f $(VENV)/.installed-*
	$(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("streamer needs Python 3.11 or later; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
