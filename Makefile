# Every target sets up .venv first. It needs only Python 3.11 to 3.14.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
DATA ?= ../shared/data
export IMAGES

.PHONY: demo test lint faults bench headline install

demo: install
	$(BIN)/lookalike demo $${IMAGES:+-- "$$IMAGES"}

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry core sources vision db services workers lookalike api

# Every fault in every stage on the default settings, and a soak of 200 random ones.
faults: .venv/dev-installed
	$(BIN)/pytest tests/acceptance/test_faults.py --all-faults -v

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks --data "$(DATA)" $(if $(BASELINE),--baseline "$(BASELINE)") $(ONLY)

# Compare the indexing speed with the baseline on your own photos: make headline IMAGES=~/Pictures
headline: install
	$(BIN)/python -m benchmarks headline --images "$${IMAGES:?Set IMAGES to a directory of photos.}"

install: .venv/installed

# Random secrets for docker-compose.yml.
.env:
	umask 077 && for name in POSTGRES_PASSWORD REDIS_PASSWORD LOOKALIKE_TOKEN; do \
		echo "$$name=$$($(PYTHON) -c 'import secrets; print(secrets.token_hex(24))')"; done > $@

.venv/installed: pyproject.toml constraints.txt
	@test "$$(uname -sm)" != "Darwin x86_64" || { echo "PyTorch has no build for Intel Macs or for Rosetta."; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@echo "Installing Lookalike and PyTorch into .venv. The first time takes a few minutes."
	$(INSTALL) --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
