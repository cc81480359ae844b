BIN := .venv/bin
# Many tests wait on a broker or a scrape, so one worker more than two cores pays.
WORKERS ?= 3

.PHONY: help run test lint format stack stack-stop bench faults gpu-check gpu-wheels install install-dev tools
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]/ && NF == 2 { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

run: install ## Run all services on the simulated demo job, or on TRACES=path
	@scripts/run.sh $(ARGS)

test: lint tools ## Install what is needed, then run every check; ARGS go to pytest
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install-dev ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install-dev ## Apply ruff's fixes and formatting
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

stack: install-dev ## Leave Kafka and Prometheus running on loopback
	@scripts/install-tools.sh kafka prometheus
	@$(BIN)/python -m tests.support.stack start $(ARGS)

stack-stop: install-dev ## Stop them
	@$(BIN)/python -m tests.support.stack stop

bench: install-dev ## Run the benchmarks
	@scripts/install-tools.sh --optional kafka torch frameworks
	$(BIN)/python -m benchmarks $(ARGS)

faults: install-dev ## Run the fault tests at full length
	@scripts/install-tools.sh kafka prometheus
	KT_LONG_FAULTS=1 $(BIN)/pytest tests/faults $(ARGS)

gpu-check: ## Try the agent on this machine's GPU; needs PyTorch, but no network after gpu-wheels
	@scripts/gpu-check.sh $(ARGS)

gpu-wheels: ## Download what gpu-check needs into .wheels, for Python 3.12 or FOR=3.x
	@scripts/gpu-wheels.sh $(FOR)

install:
	@scripts/install-python.sh

install-dev:
	@scripts/install-python.sh dev

tools:
	@scripts/install-tools.sh $(if $(CI),,--optional)
