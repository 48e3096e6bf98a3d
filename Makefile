PYTHON ?= python3
BIN := .venv/bin
# The release that the demo was run with.
TORCH := torch==2.13.0

.PHONY: demo test test-slow lint docs

# The gate holds the demo's edit, which gives exit code 1.
demo: .venv/.local
	$(BIN)/evalkit run datasets/orders/suite.yaml || [ $$? = 1 ]

test: .venv/.dev
	$(BIN)/pytest -n 2

test-slow: .venv/.dev .venv/.local
	$(BIN)/pip install -q 'transformers[serving]'
	$(BIN)/pytest -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# On Linux, PyTorch's usual build brings gigabytes of CUDA. With no NVIDIA GPU we take the CPU build instead: from
# pip's own sources if they have it, or else through uv, which knows where PyTorch's makers publish it.
.venv/.local: pyproject.toml | $(BIN)/python
ifeq ($(shell uname)$(shell command -v nvidia-smi),Linux)
	$(BIN)/pip install -q '$(TORCH)+cpu' 2>/dev/null || \
		{ $(BIN)/pip install -q uv && $(BIN)/uv pip install -q --python $(BIN)/python --torch-backend cpu '$(TORCH)'; }
endif
	$(BIN)/pip install -q '$(TORCH)' -e '.[local]'
	touch $@
