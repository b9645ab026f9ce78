PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LLAMA = $(abspath $(VENV))/llama.cpp

.PHONY: run test test-slow test-hub test-wheel smoke lint docs

# The hybrid search, unless ARGS name a method or something that has one. The small model seldom
# makes a walker grow, so random edits work beside it, unless ARGS bear on the operators.
WHOLE = --method% --preset% --config%
METHOD = $(if $(filter $(WHOLE),$(ARGS)),,--method hybrid)
EDITS = --mutator lm,ast
MUTATOR = $(if $(filter $(WHOLE) --mutator% --task% --model% --server%,$(ARGS)),,$(EDITS))

run: $(VENV)/runnable
	$(BIN)/elmjax evolve $(METHOD) $(MUTATOR) $(ARGS)

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist loadfile -m "not hub and not slow"

# Whole trainings and pipelines, several hosts and devices, dry runs, and the manual's examples.
test-slow: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist loadfile -m slow

# These download models. A SmolLM2 that the Hub or its mirror refuses is skipped, by name. So are the
# tests on a real server, if there is neither a llama-server nor a micromamba to install it.
test-hub: $(VENV)/installed $(if $(shell command -v micromamba),$(LLAMA)/bin/llama-server)
	PATH="$(LLAMA)/bin:$$PATH" $(BIN)/pytest -rfEs -m hub

# Under a Python of conda-forge or uv where it can get one, unless you set PYTHON.
test-wheel:
	PIP_CONSTRAINT="$(CURDIR)/constraints.txt" .ci/installed \
		$(if $(filter file,$(origin PYTHON)),,$(PYTHON))

smoke: $(VENV)/installed
	out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && \
		$(BIN)/elmjax pipeline --preset smoke --out "$$out" && \
		$(BIN)/elmjax invent "$$out" --terrain tunnel

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into site/. A broken link, anchor or reference fails it.
docs: $(VENV)/installed
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build

# Without the tools for development. Python compiles a module when it is first used.
$(VENV)/runnable: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	touch $@

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@ $(VENV)/runnable

$(LLAMA)/bin/llama-server: | $(VENV)/installed
	micromamba create --quiet --yes --prefix "$(LLAMA)" --override-channels \
		--channel conda-forge "llama.cpp=9222=cpu*"
