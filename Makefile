PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test parity bench gpu fuzz platforms stubs api

# One environment, with a stamp for each extra that has been installed into it.
.venv/%.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py

test: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python stubs/generate.py --check
	$(BIN)/mypy shapetensor
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

parity: .venv/test.installed .venv/parity.installed
	$(BIN)/pytest -q -n 2 parity

# OpenVINO brings a package that sends usage data as soon as OpenVINO is imported.
bench: .venv/bench.installed
	$(BIN)/pip uninstall --quiet --yes openvino-telemetry
	$(BIN)/python -m benchmarks --chart docs/speed.svg

gpu: .venv/gpu.installed
	$(BIN)/pytest -q --gpu tests/cuda
	$(BIN)/python -m benchmarks --device cuda step/

fuzz: .venv/test.installed
	$(BIN)/python -m tests.fuzzing --programs 20000
	$(BIN)/python -m tests.fuzzing --programs 20000 --nests
	$(BIN)/python -m tests.changes --programs 5000

platforms: .venv/test.installed
	$(BIN)/python -m tests.platforms windows arm free

stubs: .venv/test.installed
	$(BIN)/python stubs/generate.py

api: .venv/test.installed
	$(BIN)/python docs/api.py
