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
	$(ECDM) audit --run runs/demo --out outputs/demo/audit
	$(ECDM) repair --from outputs/demo/audit --out outputs/demo/fix
	@echo "Found, mended and proved: open outputs/demo/audit/audit.html and outputs/demo/fix/repair.html"

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow"

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	$(BIN)/pip install --quiet --no-compile --no-deps torch-fidelity  # its Inception network needs no torchvision
	touch $@
