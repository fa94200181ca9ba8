PYTHON ?= python3
BIN := .venv/bin
# The starter is copied at install time, so a change to it installs again.
STARTER := workspace.yaml dagster.yaml $(shell find datasets metrics providers dbt_like_sql -type f ! -name '*.pyc' ! -name '*.lock')

.PHONY: demo test test-large lint bench

demo: .venv/.has-models
	$(BIN)/squer run helpdesk --model smol-135m --model smol-360m
	$(BIN)/squer diff helpdesk smol-135m smol-360m

test: .venv/.has-dev
	$(BIN)/pytest -q -n 2 --dist worksteal

test-large: .venv/.has-dev
	$(BIN)/pytest -q -m large -n 2 --dist loadfile

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.has-dev
	$(BIN)/python benchmarks/calls.py
	$(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/everything.py
	$(BIN)/python benchmarks/history.py
	$(BIN)/python benchmarks/judges.py
	$(BIN)/python benchmarks/metric_speed.py
	$(BIN)/python benchmarks/simulations.py
	$(BIN)/python benchmarks/sizes.py

.venv/.has-%: pyproject.toml constraints.txt $(STARTER)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[$*]'
	touch $@
