# Each target makes its own virtual environment, and needs only Python 3.11 or later.
PYTHON ?= python3

.PHONY: demo test lint soak bench

demo: .venv-demo/ready
	.venv-demo/bin/ibspark demo

test: .venv-test/ready
	.venv-test/bin/pytest -n auto

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

soak: .venv-test/ready
	.venv-test/bin/pytest -n auto --soak $(patsubst %,tests/test_%.py,soak power_cuts faults upgrade)

# Needs root, and scripts/install-peers.
bench: .venv-demo/ready
	.venv-demo/bin/python -m benchmarks

.venv-test/ready: EXTRAS = [test]
.venv-lint/ready: EXTRAS = [lint]
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	touch $@
