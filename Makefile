BIN := .venv/bin
DEMO := runs/demo
REASONER := from trainers.reasoner import cached_reasoner; print(cached_reasoner())

.PHONY: setup quickstart demo bench test test-all lint

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints-cpu.txt scripts/setup.sh
	scripts/setup.sh
	touch $@

quickstart: setup
	$(BIN)/confsft train quickstart

demo: setup
	rm -rf $(DEMO)
	$(BIN)/confsft probe "$$($(BIN)/python -c '$(REASONER)')" --out $(DEMO)/trajectories.jsonl \
		--problems '{path: "sums:validation", limit: 600}' max_tokens=192 points.marker=paragraph
	$(BIN)/confsft calibrate $(DEMO)/trajectories.jsonl --out $(DEMO)/rule.json
	$(BIN)/confsft audit $(DEMO)/trajectories.jsonl --out $(DEMO)/audit.json
	$(BIN)/confsft report $(DEMO)/rule.json $(DEMO)/audit.json $(DEMO)/trajectories.jsonl \
		--out $(DEMO)/report.html --open

bench: setup
	$(BIN)/python -m benchmarks.bench $(if $(GPU),--gpu)

test: setup
	$(BIN)/pytest

test-all: setup
	$(BIN)/pytest -m ''

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
