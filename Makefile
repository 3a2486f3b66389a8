# Grain has no build for Python 3.15 yet.
ifndef PYTHON
PYTHON := $(shell sh .ci/find-python $$(cat .python-version) || echo python$$(cat .python-version))
endif
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda12)
comma := ,
TESTS ?= not slow and not long
PIP_FLAGS ?=

# The benchmark's peers get an environment of their own: PyTorch's CUDA can clash with JAX's.
TORCH ?= torch==2.16.0
RUNTIMES ?= $(if $(CUDA),,openvino==2026.5.1 nncf==3.5.0 onnxruntime==1.32.0 onnx==1.24.0)
TORCH_PYTHON ?= $(PYTHON)
TORCH_VENV ?= .venv-torch

.PHONY: run test lint pytest test-slow test-long test-hosts test-bucket test-slurm bench

run: $(VENV)/.installed
	$(BIN)/python launch.py --config=experiments/quickstart.py $(ARGS)

test: lint pytest

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m "$(TESTS)" $(ARGS)

test-slow:
	$(MAKE) pytest TESTS="slow and not (long or bucket or slurm)"

test-long:
	$(MAKE) pytest TESTS=long

# These three run where there is no network but loopback, and start their own services.
test-hosts: $(VENV)/.installed-dev
	$(BIN)/python .ci/loopback $(BIN)/pytest tests/test_cluster.py $(ARGS)

test-bucket: $(VENV)/.installed-dev
	$(BIN)/python .ci/loopback $(BIN)/pytest -m bucket tests/test_bucket.py $(ARGS)

test-slurm: $(VENV)/.installed-dev
	$(BIN)/python .ci/loopback .ci/slurm $(BIN)/pytest -m slurm tests/test_slurm.py $(ARGS)

bench: $(VENV)/.installed $(TORCH_VENV)/.installed
	$(BIN)/python -m benchmarks --torch_python=$(TORCH_VENV)/bin/python $(ARGS)

$(VENV)/.installed: pyproject.toml
	"$(PYTHON)" -m venv $(VENV)
	$(BIN)/pip install --quiet $(PIP_FLAGS) --editable ".$(if $(CUDA),[$(CUDA)])"
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet $(PIP_FLAGS) --editable ".[dev$(if $(CUDA),$(comma)$(CUDA))]"
	touch $@

$(TORCH_VENV)/.installed: Makefile
	"$(TORCH_PYTHON)" -m venv $(TORCH_VENV)
	$(TORCH_VENV)/bin/pip install --quiet "$(TORCH)" $(RUNTIMES) numpy pillow
	touch $@
