PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo h100-compiler lint test test-all requirements

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps -e .
	touch $@

demo: $(INSTALLED)
	$(BIN)/python -m evinsmos_jax.demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-all: lint h100-compiler
	$(BIN)/pytest -q -n 2 --dist worksteal

# JAX's CUDA plugin and NVIDIA's assembler, without the libraries that only running needs.
h100-compiler: .venv/h100/installed

.venv/h100/installed: $(INSTALLED)
	version=$$($(BIN)/python -c "import jax; print(jax.__version__)"); \
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/h100 jax-cuda13-plugin==$$version \
		jax-cuda13-pjrt==$$version "nvidia-cuda-nvcc==13.0.*" "nvidia-nvvm==13.0.*"
	touch $@

# Needs uv. Run it after changing the ranges in pyproject.toml.
requirements:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make requirements" --quiet -o requirements.txt
