PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo lab docs test quick lint benchmarks

demo: .venv/.science
	$(BIN)/jupysweep demo

lab: .venv/.lab
	$(BIN)/jupyter lab notebooks/quickstart.ipynb

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

# Most tests wait for Slurm, sshd or a browser, so more of them run at once than there are cores.
test: .venv/.test .venv/model
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

quick: .venv/.test
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not (slurm or site or ssh or browser or torch or model or guest or gpu or slow)' $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: .venv/.test
	$(BIN)/python -m benchmarks $(ARGS)

# The tests have no network. Without this model, those that need it skip.
.venv/model: | .venv/.test
	-$(BIN)/hf download --quiet google/bert_uncased_L-2_H-128_A-2 config.json vocab.txt model.safetensors && touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jupysweep needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
