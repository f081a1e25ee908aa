# Each target sets up what it needs, in .venv. It takes Python 3.10 or newer.
PYTHON ?= python3
BIN := .venv/bin
DEMO := build/demo

.PHONY: demo test test-full lint

demo: .venv/demo.stamp
	rm -rf $(DEMO)
	$(BIN)/edge-cl build small-cnn --pretrain fashion-mnist-sample --per-class 30 --out $(DEMO)/bundle
	$(BIN)/edge-cl simulate --model $(DEMO)/bundle --out $(DEMO)/run
	$(BIN)/edge-cl export $(DEMO)/run/states/auto-seed0 --out $(DEMO)/export

test: .venv/test.stamp
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not full"

test-full: .venv/test.stamp
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[build,report]"
	touch $@

.venv/test.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[build,report,serve,cluster,heic,dev]"
	touch $@
