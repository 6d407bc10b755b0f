PYTHON ?= python3
# The peers of the benchmarks need Python 3.12.
PEER_PYTHON ?= python3.12
BIN := .venv/bin

.PHONY: demo test test-quick test-stock-dagster test-newest-dagster lint schemas bench faults guard-trials statement-trials

demo: .venv/installed
	@$(BIN)/nl2sql-assets demo .demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-quick: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --quick -rfE $(ARGS)

DAGSTER_TESTS := tests/orchestration tests/release
test-stock-dagster: .venv/installed-dev
	NL2SQL_STOCK_DAGSTER=1 $(BIN)/pytest -n 2 --dist loadfile $(DAGSTER_TESTS) $(ARGS)

# Laid over the pinned one, as Dagster's web server and Celery packages are released later and pin an older core.
test-newest-dagster: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .tools/newest dagster dagster-shared dagster-pipes
	PYTHONPATH=$(CURDIR)/.tools/newest:$(CURDIR) PYTHONWARNINGS='ignore:Found version mismatch' \
		$(BIN)/pytest -n 2 --dist loadfile $(DAGSTER_TESTS) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schemas: .venv/installed
	$(BIN)/python -m nl2sql_assets.project.json_schema schemas

BENCHMARKS ?= latency asking runaways extraction large_cells dependent watermarks fences files combining tpch statements \
	cluster catalog tenants restarts reading finding paging api_calls engine_plugin storage service scaling
bench: .venv/installed-dev .bench/peers/installed
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit 1; done

faults: .venv/installed-dev
	$(BIN)/python -m benchmarks.faults

guard-trials: .venv/installed-dev
	$(BIN)/python -m benchmarks.guard_trials

statement-trials: .venv/installed-dev
	$(BIN)/python -m benchmarks.statement_trials

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; this takes a minute or two."
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/installed

.bench/peers/installed: benchmarks/peers.txt
	$(PEER_PYTHON) -m venv .bench/peers
	.bench/peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	@touch $@
