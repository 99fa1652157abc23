PYTHON   ?= python3
STRATEGY ?= double_delete
CONFIG   ?= default
EXTRAS   ?=
BIN      := .venv/bin
LOWEST   := .venv-lowest
PROJECT  := ".$(if $(EXTRAS),[$(EXTRAS)])"
READY    := .venv/.installed$(addprefix -,$(EXTRAS))

.PHONY: install bench compare races test lint lowest perf regress reference lock

install: $(READY)

# uv lives inside the environment, so Python is all that a new machine needs.
$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "stalebench needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock --group dev --editable $(PROJECT)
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
	$(BIN)/lint-imports --no-logo

# The oldest versions that pyproject.toml allows. A run that a stalled machine made invalid is taken once more.
lowest: SMALL_RUN = $(LOWEST)/bin/stalebench run -s delete_after -s guarded_cdc $(if $(findstring debezium,$(EXTRAS)),-s cdc_debezium) -c .ci/gate.yaml --out $(LOWEST)/result
lowest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct --group dev --editable $(PROJECT)
	$(SMALL_RUN) || { test $$? = 3 && echo "RETRY: that run was invalid, so it is taken once more" >&2 && rm -r $(LOWEST)/result && $(SMALL_RUN); }
	$(LOWEST)/bin/stalebench report $(LOWEST)/result
	$(LOWEST)/bin/stalebench check $(LOWEST)/result
	$(LOWEST)/bin/pytest -q tests/test_workloads.py tests/test_checker.py tests/test_cache.py

perf: $(READY)
	$(BIN)/python -m benchmarks.perf $(ARGS)

regress: CONFIG = ci
regress: $(READY)
	@$(BIN)/stalebench regress "$(BASE)" $(addprefix -s ,$(STRATEGY)) -c "$(CONFIG)" $(ARGS)

reference: $(READY)
	$(BIN)/python -m benchmarks.reference

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev --no-annotate --custom-compile-command "make lock" pyproject.toml -o requirements.lock
