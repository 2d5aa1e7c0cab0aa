PYTHON ?= python3
BIN := .venv/bin
comma := ,

# Colab has ipywidgets 7.7, so the tests of the controls run on that too.
OLD_WIDGETS := .venv/ipywidgets-7.7
WIDGET_TESTS := $(patsubst %,tests/widgets/test_%.py,explorer editing in_a_notebook shuffle_explorer source_controls)

# CuPy is installed only where there is an NVIDIA driver, and must match its CUDA version.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
# CUDA 13 cannot compile for a compute capability below 7.5, though its driver still runs such a card.
OLD_GPUS := $(filter 5.% 6.% 7.0 7.2,$(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d '\r'))
NEEDS_CUDA_12 := $(filter 12,$(DRIVER_CUDA))$(OLD_GPUS)
CUDA_EXTRA := $(if $(filter-out 9 10 11,$(DRIVER_CUDA)),$(if $(NEEDS_CUDA_12),cuda12,cuda13),nvrtc)

.PHONY: lab test test-old-widgets lint notebooks

lab: .venv/installed-lab-$(CUDA_EXTRA)
	$(BIN)/kernelviz lab $(LAB_FOLDER) -- $(LAB_ARGS)

test: lint test-old-widgets
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --nbval --nbval-current-env tests notebooks

test-old-widgets: .venv/installed-dev-$(CUDA_EXTRA) $(OLD_WIDGETS)
	PYTHONPATH=$(OLD_WIDGETS) $(BIN)/pytest -k 'not any_walk' $(WIDGET_TESTS)

lint: .venv/installed-dev-$(CUDA_EXTRA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: .venv/installed-dev-$(CUDA_EXTRA)
	$(BIN)/kernelviz refresh notebooks/*.ipynb notebooks/kernels/*.cu

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(subst -,$(comma),$*)]"
	touch $@

$(OLD_WIDGETS): | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ 'ipywidgets==7.7.*' ipython_genutils

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kernelviz needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
