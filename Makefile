PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, every process would compile the source and the tests again.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_WAIT_POLICY=passive $(BIN)/pytest --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: run quick test lint benchmark constraints ohif firefox

run: .venv/installed
	$(BIN)/cadnode demo

quick: .venv/installed
	$(PYTEST) --numprocesses logical -m 'not slow'

# One process more than there are cores, since tests of nodes spend much of their time waiting.
test: .venv/installed
	$(PYTEST) --numprocesses $$(($$(nproc) + 1)) --durations 10

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python -m tests.benchmarks $(PARTS)

constraints:
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/pip install --quiet --no-compile --editable '.[dev]'
	echo '# The releases that the tests run with. `make constraints` rewrites this file.' > constraints.txt
	build/constraints/bin/pip freeze --exclude-editable >> constraints.txt
	rm -r build/constraints

ohif: build/ohif/package/dist

build/ohif/package/dist:
	mkdir -p build/ohif
	cd build/ohif && npm pack --silent @ohif/app@3.13.2 && tar xzf ohif-app-*.tgz && rm ohif-app-*.tgz

firefox: build/firefox/bin/geckodriver

build/firefox/bin/geckodriver:
	micromamba create --yes --quiet --prefix $(CURDIR)/build/firefox --channel conda-forge firefox geckodriver

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
