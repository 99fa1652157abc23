PYTHON   ?= python3
STRATEGY ?= double_delete
CONFIG   ?= default
EXTRAS   ?=
BIN      := .venv/bin
READY    := .venv/.installed$(addprefix -,$(EXTRAS))

.PHONY: install bench compare races test lint perf regress reference lock

install: $(READY)

# uv lives inside the environment, so Python is all that a new machine needs.
$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "stalebench needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock --group dev --editable ".$(if $(EXTRAS),[$(EXTRAS)])"
	@touch $@

bench: $(READY)
	@$(BIN)/stalebench run $(addprefix -s ,$(STRATEGY)) -c "$(CONFIG)" $(ARGS)

compare: STRATEGY = ttl_only delete_before delete_after double_delete versioned_keys guarded_cdc
compare: bench

races: $(READY)
	@$(BIN)/stalebench races $(ARGS)

test: $(READY)
	$(BIN)/pytest -q -n 2 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

perf: $(READY)
	$(BIN)/python -m benchmarks.perf $(ARGS)

regress: CONFIG = ci
regress: $(READY)
	@$(BIN)/stalebench regress "$(BASE)" $(addprefix -s ,$(STRATEGY)) -c "$(CONFIG)" $(ARGS)

reference: $(READY)
	$(BIN)/python -m benchmarks.reference

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-annotate --custom-compile-command "make lock" pyproject.toml -o requirements.lock
