# `make demo`, `make demo-finetune` and `make test` set up all that they need, in .venv.

PYTHON ?= python3
LAUNCHER ?= torchrun
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hybridrun
# Three workers keep two cores busy, and more would starve the tests that have timers. Sorted by
# their number of tests, the longest files would start last.
PYTEST_FLAGS ?= -n 3 --dist loadfile --no-loadscope-reorder

GPU_PYTHON ?= $(if $(and $(filter file,$(origin PYTHON)),$(wildcard .venv/.dev)),.venv/bin/python,$(PYTHON))
FROM ?= wheel
SEEDS ?= 1 2 3 4 5
ROUNDS ?= 2000
SEED ?= 1

BIN := .venv/bin
# Most of PyTorch is never imported, and compiling it all takes a minute.
INSTALL := $(BIN)/pip install --quiet --no-compile
# Horovod is compiled against one PyTorch, and its patches are known to work with this one.
TORCH := torch==2.13.0
# Tests start thousands of commands, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-finetune test test-promises test-gpu test-all test-install fixtures lint horovod azurite apptainer images picture simulate-faults plant-bugs chaos fuzz bench bench-policy bench-plan bench-cleanup bench-folder bench-history bench-saves bench-sync bench-top clean

demo: .venv/.demo $(if $(filter horovod,$(LAUNCHER)),horovod)
	@$(BIN)/python examples/demo.py --launcher $(LAUNCHER)

demo-finetune: .venv/.finetune
	@$(BIN)/python examples/demo_finetune.py $(if $(TINY),--tiny)

test: lint
	$(BIN)/pytest $(PYTEST_FLAGS) -m 'not slow and not promise'

test-promises: .venv/.dev
	$(BIN)/pytest $(PYTEST_FLAGS) -m promise

# It installs nothing, since a machine with a GPU has the PyTorch that suits its driver.
test-gpu:
	@if nvidia-smi --query-gpu=uuid --format=csv,noheader 2> /dev/null | grep -q GPU-; then \
		$(GPU_PYTHON) -m pytest -rs --noconftest -c /dev/null -p no:cacheprovider tests/gpu; \
	else \
		echo "There is no GPU on this machine, so nothing was checked."; \
	fi

test-all: lint
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

horovod: .venv/.horovod

apptainer: .venv/.demo
	test -e .venv/apptainer || micromamba create -y -q -p "$(CURDIR)/.venv/apptainer" -c conda-forge apptainer

azurite: .venv/.demo
	npm install --prefix .venv/azurite --silent --ignore-scripts --no-audit --no-fund azurite@3.35.0

bench-cleanup bench-folder bench-history bench-sync bench-top: bench-%: .venv/.demo
	$(BIN)/python -m benchmarks.$* $(PARTS)

bench-saves: .venv/.dev
	unshare --net $(BIN)/python -m benchmarks.saves $(PARTS)

bench-policy bench-plan: bench-%: .venv/.demo
	$(BIN)/python -m benchmarks.$* $(TRACES)

bench: .venv/.dev .venv/hyperqueue
	PYTHONPATH="$(CURDIR)/.venv/hyperqueue" unshare --net $(BIN)/python -m benchmarks.speed $(PARTS)

chaos: .venv/.dev
	$(BIN)/pytest tests/chaos -rP -n 3 --chaos-faults $(or $(FAULTS),150) --chaos-seeds '$(SEEDS)'

fuzz: .venv/.dev
	FUZZ_ROUNDS=$(ROUNDS) FUZZ_SEED=$(SEED) $(BIN)/pytest tests/fuzz

simulate-faults: .venv/.demo
	$(BIN)/python -m tests.simulation $(if $(REPLAY),--replay $(REPLAY),--faults $(or $(FAULTS),100000))

plant-bugs: .venv/.dev
	$(BIN)/python -m tests.planted $(PARTS)

test-install:
	tests/install.sh $(PYTHON) $(FROM)

fixtures: .venv/.dev
	$(BIN)/python -m tests.releases.record

picture: .venv/.demo
	$(BIN)/python -m benchmarks.picture docs/top.svg

images: image-ngc-horovod image-ngc-tensorflow image-cpu

image-%: containers/%.Dockerfile
	docker build $(BUILD_FLAGS) -t hybridrun/$* -f $< containers

clean:
	rm -rf .venv .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

.venv/.demo: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing PyTorch and the sandbox. This takes a few minutes, once."
	$(INSTALL) $(TORCH) --editable '.[sandbox,examples]'
	@touch $@

.venv/.finetune: .venv/.demo
	$(INSTALL) --editable '.[finetune]'
	@touch $@

.venv/.dev: .venv/.demo
	$(INSTALL) --editable '.[dev]'
	@touch $@

.venv/hyperqueue: | .venv/.demo
	$(INSTALL) --target $@ hyperqueue==0.27.0

# The wheel takes minutes to build, so it is kept outside the checkout, named by all it depends on.
.venv/.horovod: .venv/.demo containers/build-horovod.sh
	$(INSTALL) --editable '.[horovod]'
	@key=$$({ $(BIN)/python -c 'import sys, torch; print(sys.version, torch.__version__)'; \
		cat containers/build-horovod.sh; } | cksum | cut -d' ' -f1); \
	wheels="$(CACHE)/horovod-$$key"; \
	if ! ls "$$wheels"/*.whl > /dev/null 2>&1; then \
		echo "Building Horovod. This needs a C++ compiler, and takes a few minutes, once."; \
		containers/build-horovod.sh "$(CURDIR)/$(BIN)/python" "$$wheels" || exit 1; \
	fi; \
	$(INSTALL) --no-deps --force-reinstall "$$wheels"/*.whl
	$(BIN)/python -c 'from horovod.torch import init'
	@touch $@
