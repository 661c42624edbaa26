PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
SOURCES := pyproject.toml setup.py $(wildcard csrc/*)

# Read by the scripts in tools/packaging. docs/operators/install.md describes them.
export PREFIX DESTDIR WHEELS SERVICE_PYTHON

.PHONY: help demo test lint test-vm test-dist install uninstall wheels deb clean

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: $(VENV)/has-base ## Watch the daemon park and release cores under a load of its own; no root
	@$(BIN)/python -m tools.demo

test: $(VENV)/has-test ## Run the tests; no root
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/has-lint ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-vm: $(VENV)/has-test ## Test the service on real kernels, in QEMU; needs Debian 12
	@sh tools/guest/prerequisites.sh
	$(BIN)/python -m pytest -v -n 2 --dist loadgroup --timeout=1800 --durations=10 $(or $(ARGS),tests/vm)

test-dist: ## Install the wheel, the sdist and the git checkout on each Python found, and run them
	$(PYTHON) -m tools.packaging.check_dist $(ARGS)

install: ## Install and start the service; needs root
	@sh tools/packaging/install.sh

uninstall: ## Stop and remove the service, keeping its settings and history; needs root
	@sh tools/packaging/uninstall.sh

wheels: ## Fill the folder WHEELS, to install from without a network
	@sh tools/packaging/wheels.sh "$(or $(WHEELS),dist/wheels)"

deb: ## Build a Debian package in dist/
	@sh tools/packaging/deb.sh dist

clean: ## Remove everything built in this folder
	rm -rf $(VENV) build dist *.egg-info gpenergyd/gp/*.so

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("gpenergyd needs Python 3.11 or later. Name one: make PYTHON=python3.11 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-base: $(SOURCES) | $(BIN)/pip
	@echo "Setting up $(VENV) and compiling the C extension..."
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# The type checker reads the optional libraries too.
$(VENV)/has-lint: ALSO := ,cluster,plot
$(VENV)/has-%: $(SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*$(ALSO)]'
	@touch $@ $(VENV)/has-base
