# Included by the Makefile, which provides $(BIN) and $(DEV).

# ansible-lint and Molecule start other tools by name.
WITH_TOOLS = PATH="$(abspath $(BIN)):$$PATH"

.PHONY: test lint test-unit test-install test-molecule

test: lint test-unit test-install test-molecule

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(WITH_TOOLS) ansible-lint
	$(BIN)/lint-imports

test-unit: $(DEV)
	$(WITH_TOOLS) pytest

test-install: $(DEV)
	$(BIN)/pytest tests/install

# One scenario: make test-molecule SCENARIOS=faults
test-molecule: $(DEV)
	$(BIN)/python -m tests.molecule $(SCENARIOS)
