PYTHON ?= python3
BIN := .venv/bin
ECDM := $(BIN)/python infer.py
DEMO := --run runs/demo --out outputs/demo

# Python compiles the few modules that are used, on first import, and keeps them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test

demo: .venv/installed
	$(BIN)/python train.py --config configs/demo.py
	$(ECDM) generate $(DEMO) --count 8
	$(ECDM) interpret $(DEMO) outputs/demo/0000[0-3]-*.png
	@echo "Look at outputs/demo/report/generate.png and outputs/demo/report/interpret.png"

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	$(BIN)/pip install --quiet --no-compile --no-deps torch-fidelity  # its Inception network needs no torchvision
	touch $@
