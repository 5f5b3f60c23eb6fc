VENV ?= .venv
SYSTEM_PYTHON ?= /usr/bin/python3
INSTALL_PACKAGES ?= scripts/install-packages
TREE_CACHE ?= /var/cache/slurm-slingshot
FUZZ_SECONDS ?= 600
# Each worker runs a cluster of its own. More workers than cores make Slurm's timeouts expire.
WORKERS ?= 2

BIN := $(VENV)/bin
# A file stays on one worker, because its tests may share a cluster, a build or a Debian tree.
PARALLEL = --numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder
QUICK_TESTS := tests/core tests/sim tests/released/test_interfaces.py tests/unit
C_FILES = $(shell find $(wildcard csrc tests bench) -name '*.[ch]')
STRICT_C := CFLAGS="-O2 -g -Werror"

# Under sudo, keep Python from leaving root's files in the checkout.
ifneq ($(shell id -u),0)
AS_ROOT := sudo --preserve-env env PYTHONDONTWRITEBYTECODE=1 MICROMAMBA="$(shell command -v micromamba)" \
	PYTEST_ADDOPTS="-o cache_dir=$(TREE_CACHE)/pytest" \
	HYPOTHESIS_STORAGE_DIRECTORY=$(TREE_CACHE)/hypothesis
endif

.PHONY: help demo check test lint format fuzz soak bench deb rpm pins venv clean always \
	test-releases test-libcurl test-compilers test-pythons test-libfabric test-stock test-outage \
	test-systemd test-hosts test-rpm test-arm test-mpi test-ansible \
	build-packages check-packages demo-packages stock-packages test-packages hosts-packages \
	rpm-tests-packages arm-packages mpi-packages
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-15s%s\n", $$1, $$2 }' Makefile
	@echo 'Missing Debian packages are named, then installed with their services left off.'
	@echo 'test-libcurl, -compilers, -pythons, -rpm and -mpi also need micromamba.'

INSTALLED := $(VENV)/installed-$(firstword $(shell pwd | cksum))

demo: demo-packages $(INSTALLED).sim ## Show a job's life on a private Slurm cluster
	$(BIN)/slingshot-admin demo

check: check-packages lint ## Lint, and run the quick tests that need no root or Slurm
	$(BIN)/python -m pytest --quiet $(PARALLEL) $(QUICK_TESTS) $(PYTEST_ARGS)
	$(BIN)/python -m tests.races --schedules 20

test: test-packages venv ## Run every test, as root (PYTEST_ARGS=... WORKERS=2)
	$(AS_ROOT) $(STRICT_C) $(BIN)/python -m pytest $(PARALLEL) $(PYTEST_ARGS)

lint: venv ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: venv ## Rewrite Python and C in the project's style
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

test-releases: test-packages venv ## Test on three Slurm releases (RELEASES="host trixie sid")
	$(AS_ROOT) $(BIN)/python scripts/releases.py --cache $(TREE_CACHE) $(RELEASES) \
		-- $(PARALLEL) $(PYTEST_ARGS)

# Downloads and builds count against a test's time limit. -rP shows the versions that really ran.
PLATFORM_TESTS = $(AS_ROOT) TREE_CACHE=$(TREE_CACHE) $(BIN)/python -m pytest --timeout=1800 -rPfE \
	$(PYTEST_ARGS)

test-libcurl: test-packages venv ## Test on an old and a new libcurl (LIBCURL="7.61.1 sid")
	LIBCURL="$(LIBCURL)" $(PLATFORM_TESTS) tests/platforms/test_libcurl.py

test-compilers: stock-packages venv ## Build all C with gcc 7 and 8 against glibc 2.28, and run a job
	$(PLATFORM_TESTS) tests/platforms/test_compilers.py

test-pythons: test-packages venv ## Test the wheel on the oldest and newest Python, and SQLite 3.26
	$(PLATFORM_TESTS) tests/platforms/test_pythons.py

test-libfabric: stock-packages venv ## Run libfabric's own client as a step's task
	$(PLATFORM_TESTS) tests/platforms/test_libfabric.py

test-stock: stock-packages venv ## Build Slurm with its own Slingshot plugin, and test beside it
	$(AS_ROOT) $(BIN)/python scripts/stock.py --cache $(TREE_CACHE) -- $(PARALLEL) $(PYTEST_ARGS)

test-outage: test-packages venv ## Run twelve `require` jobs across a three-minute outage
	$(AS_ROOT) $(BIN)/python -m pytest --timeout=900 tests/outage $(PYTEST_ARGS)

# The first run makes the tree and builds the packages, inside a test's time limit.
test-systemd: test-packages venv ## Test the .deb packages under a live systemd, in a Debian tree
	$(AS_ROOT) TREE_CACHE=$(TREE_CACHE) $(BIN)/python -m pytest --timeout=1800 tests/systemd \
		$(PYTEST_ARGS)

test-hosts: test-packages hosts-packages venv ## Test separate hosts, configless Slurm and partitions
	$(AS_ROOT) $(BIN)/python scripts/releases.py --cache $(TREE_CACHE) --packages hosts \
		$(or $(RELEASES),host trixie) -- --timeout=900 tests/platforms/test_hosts.py $(PYTEST_ARGS)

test-rpm: rpm-tests-packages venv ## Install, upgrade and erase the RPMs with dnf and zypper, in a Debian tree
	$(PLATFORM_TESTS) tests/platforms/rpm

test-arm: arm-packages venv ## Test an emulated aarch64 node beside an x86 controller
	$(PLATFORM_TESTS) tests/platforms/test_arm.py

test-mpi: mpi-packages venv ## Test Open MPI and Apptainer by the users' page
	$(PLATFORM_TESTS) tests/platforms/test_mpi.py

# Ansible has an environment of its own, so that `make venv` does not fetch it.
$(VENV)/ansible/installed: tests/ansible_role/requirements.txt | $(BIN)/pip
	$(SYSTEM_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

test-ansible: test-packages venv $(VENV)/ansible/installed ## Lint the Ansible role, and run it on Debian trees
	$(AS_ROOT) TREE_CACHE=$(TREE_CACHE) ANSIBLE_TOOLS=$(abspath $(VENV))/ansible/bin \
		$(BIN)/python -m pytest --timeout=1800 tests/ansible_role $(PYTEST_ARGS)

fuzz: test-packages venv ## Fuzz the C parsers (FUZZ_SECONDS=600)
	SLINGSHOT_FUZZ_SECONDS=$(FUZZ_SECONDS) $(BIN)/python -m pytest --timeout=0 tests/c/test_fuzz.py

soak: demo-packages venv ## Run 10,000 job lifetimes under random faults (SOAK_ARGS=...)
	$(AS_ROOT) $(BIN)/python -m tests.soak $(SOAK_ARGS)

bench: demo-packages venv ## Measure the cost of a launch and of a sweep (BENCH_ARGS=...)
	$(AS_ROOT) STOCK_SLURM=$(TREE_CACHE)/stock $(BIN)/python -m bench $(BENCH_ARGS)

# These install nothing: they must build against the site's own Slurm, on its own distribution.
# The virtual environment's Python has pip, but one that the user has named comes first.
PACKAGING_PYTHON ?= $(or $(if $(filter file,$(origin SYSTEM_PYTHON)),$(wildcard $(BIN)/python)),$(SYSTEM_PYTHON))
PACKAGING_OPTIONS = $(ONLY:%=--only=%) $(REVISION:%=--revision=%)

deb: ## Build the Debian packages (ONLY=plugin REVISION=2; docs/install.md says what that needs)
	$(PACKAGING_PYTHON) packaging/build.py deb $(PACKAGING_OPTIONS)

rpm: ## Build the RPM packages (SYSTEM_PYTHON=python3.11)
	$(PACKAGING_PYTHON) packaging/build.py rpm $(PACKAGING_OPTIONS)

# The hashes are those of every file of a release, so they hold for any Python and architecture.
pins: venv ## Pin and hash the libraries that the packages bundle (UPGRADE="cryptography rich==15.0.0")
	$(BIN)/pip install --quiet uv
	echo setuptools | $(BIN)/uv pip compile --quiet --universal --python-version=3.11 \
		--generate-hashes --no-annotate --custom-compile-command='make pins UPGRADE=NAME' \
		$(UPGRADE:%=--upgrade-package='%') --output-file=packaging/requirements.txt pyproject.toml -

# Tests start many commands, which may not be allowed to save what they compile.
venv: $(INSTALLED).dev ## Install the package and the developers' tools in .venv (VENV=...)
	@$(BIN)/python -m compileall -q src

clean: ## Remove what was built, but not the virtual environment or the Debian trees
	rm -rf build dist src/*.egg-info src/slingshot/_native*.so \
		.hypothesis .mypy_cache .pytest_cache .ruff_cache
	find $(wildcard src tests scripts bench packaging csrc) -name __pycache__ -prune -exec rm -r {} +

build-packages hosts-packages check-packages demo-packages stock-packages rpm-tests-packages \
		arm-packages mpi-packages:
	@$(INSTALL_PACKAGES) $(@:-packages=)

test-packages:
	@$(INSTALL_PACKAGES) all-tests

$(BIN)/pip: | build-packages
	$(SYSTEM_PYTHON) -m venv $(VENV)

# A stamp's name holds a checksum of this folder's path, because the editable install points here.
BUILD_INPUTS := pyproject.toml setup.py $(wildcard csrc/native/*.[ch] csrc/native/*.py csrc/client/libraries.[ch]) \
	$(if $(wildcard src/slingshot/_native*.so),,always)

$(INSTALLED).sim: $(BUILD_INPUTS) | $(BIN)/pip
	rm -f $(VENV)/installed-*
	$(BIN)/pip install --quiet --editable '.[sim]'
	touch $@

$(INSTALLED).dev: $(BUILD_INPUTS) | $(BIN)/pip
	rm -f $(VENV)/installed-*
	$(STRICT_C) $(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(INSTALLED).sim
