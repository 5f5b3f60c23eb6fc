VENV ?= .venv
SYSTEM_PYTHON ?= /usr/bin/python3
INSTALL_PACKAGES ?= scripts/install-packages
TREE_CACHE ?= /var/cache/slurm-slingshot
FUZZ_SECONDS ?= 600

BIN := $(VENV)/bin
STRICT_C := CFLAGS="-O2 -g -Werror"

# Under sudo, keep Python from leaving root's files in the checkout.
ifneq ($(shell id -u),0)
AS_ROOT := sudo --preserve-env env PYTHONDONTWRITEBYTECODE=1 \
	PYTEST_ADDOPTS="-o cache_dir=$(TREE_CACHE)/pytest" \
	HYPOTHESIS_STORAGE_DIRECTORY=$(TREE_CACHE)/hypothesis
endif

.PHONY: help demo test lint test-releases fuzz soak bench deb rpm venv clean \
	demo-packages test-packages always
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-15s%s\n", $$1, $$2 }' Makefile
	@echo 'Missing Debian packages are named, then installed with their services left off.'

INSTALLED := $(VENV)/installed-$(firstword $(shell pwd | cksum))

demo: $(INSTALLED).sim ## Show a job's life on a private Slurm cluster
	$(BIN)/slingshot-admin demo

test: test-packages venv ## Run every test, as root (PYTEST_ARGS=...)
	$(AS_ROOT) $(STRICT_C) $(BIN)/python -m pytest $(PYTEST_ARGS)

lint: venv ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-releases: test-packages venv ## Test on three Slurm releases (RELEASES="host trixie sid")
	$(AS_ROOT) $(BIN)/python scripts/releases.py --cache $(TREE_CACHE) $(RELEASES) -- $(PYTEST_ARGS)

fuzz: test-packages venv ## Fuzz the C parsers (FUZZ_SECONDS=600)
	SLINGSHOT_FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python -m pytest --timeout=0 tests/test_c_fuzz.py

soak: venv ## Run 10,000 job lifetimes under random faults (SOAK_ARGS=...)
	$(AS_ROOT) $(BIN)/python -m tests.soak $(SOAK_ARGS)

bench: venv ## Measure the cost of a launch and of a sweep (BENCH_ARGS=...)
	$(AS_ROOT) $(BIN)/python -m bench $(BENCH_ARGS)

# These install nothing: they must build against the site's own Slurm, on its own distribution.
PACKAGING_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(SYSTEM_PYTHON))

deb: ## Build the Debian packages (docs/install.md says what that needs)
	$(PACKAGING_PYTHON) packaging/build.py deb

rpm: ## Build the RPM packages (SYSTEM_PYTHON=python3.11)
	$(PACKAGING_PYTHON) packaging/build.py rpm

venv: $(INSTALLED).dev ## Install the package and the developers' tools in .venv (VENV=...)

clean: ## Remove what was built, but not the virtual environment or the Debian trees
	rm -rf build dist src/*.egg-info src/slingshot/_native*.so \
		.hypothesis .mypy_cache .pytest_cache .ruff_cache
	find $(wildcard src tests scripts bench packaging csrc) -name __pycache__ -prune -exec rm -r {} +

demo-packages:
	@$(INSTALL_PACKAGES) demo

test-packages:
	@$(INSTALL_PACKAGES) all-tests

$(BIN)/pip: | demo-packages
	$(SYSTEM_PYTHON) -m venv $(VENV)

# A stamp's name holds a checksum of this folder's path, because the editable install points here.
BUILD_INPUTS := pyproject.toml setup.py $(wildcard csrc/native/*.[ch] csrc/native/*.py) \
	$(if $(wildcard src/slingshot/_native*.so),,always)

$(INSTALLED).sim: $(BUILD_INPUTS) | $(BIN)/pip
	rm -f $(VENV)/installed-*
	$(BIN)/pip install --quiet --editable '.[sim]'
	touch $@

$(INSTALLED).dev: $(BUILD_INPUTS) | $(BIN)/pip
	rm -f $(VENV)/installed-*
	$(STRICT_C) $(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(INSTALLED).sim
