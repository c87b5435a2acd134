PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
IN_JUPYTER := tests/viewer tests/test_examples.py tests/doors/test_kernel_debugger.py tests/doors/test_break_in_kernel.py
IN_PROCESSES := tests/command tests/trials
STANDIN_DIR := build/standin/site-packages
TORCH = $(shell $(BIN)/python -c 'import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)')

.PHONY: demo test test-processes test-jupyter test-3.13 test-devices test-cuda test-mps
.PHONY: quick expected lint bundle examples screenshots benchmark real-models matrix install-check

demo: $(READY)  ## Open JupyterLab on the tour, with the line numbers that findings cite
	$(BIN)/jupyter trust examples/*.ipynb
	$(BIN)/jupyter lab $$([ "$$(id -u)" = 0 ] && echo --allow-root) \
		--LabApp.default_url=/lab/tree/examples/1_tour.ipynb --LabApp.app_settings_dir=scripts/lab

test: $(READY)  ## All that the next four do not run
	$(BIN)/python -m compileall -q inplace_magic  # many tests start a Python of their own
	$(BIN)/pytest -n 2 --dist worksteal $(addprefix --ignore=,$(IN_JUPYTER) $(IN_PROCESSES))

test-processes: $(READY)  ## The command and the trials, which start a process for most tests
	$(BIN)/python -m compileall -q inplace_magic
	$(BIN)/pytest -n 2 --dist worksteal $(IN_PROCESSES)

test-jupyter: $(READY)  ## The viewer in a browser, and the notebooks in real kernels
	$(BIN)/pytest -n 2 --dist worksteal $(IN_JUPYTER)

test-3.13:  ## The recorder's and the rules' tests on Python 3.13
	scripts/matrix.sh recorder-3.13

test-devices: $(READY)  ## tests/devices on the stand-in GPU, as CUDA and as MPS
	$(BIN)/python -m compileall -q inplace_magic
	$(MAKE) --jobs 2 --keep-going --output-sync --no-print-directory -o $(READY) test-cuda test-mps

test-cuda test-mps: test-%: $(STANDIN_DIR)/libstandin.so $(STANDIN_DIR)/sitecustomize.py
	STANDIN=$* PYTHONPATH=$(CURDIR)/$(STANDIN_DIR) $(BIN)/python -m pytest -q -rfE -p no:cacheprovider tests/devices

quick: $(READY)  ## The tests that start no browser, kernel or other process
	$(BIN)/pytest -q -n 2 tests/test_layers.py tests/test_source.py tests/test_cases.py \
		-k "not test_cases or (stored_ones and not compile_standardise_input)"  # inductor starts a compiler

expected: $(READY)  ## Store the cards that the example cells get now
	$(BIN)/pytest -q tests/test_cases.py -k stored_ones --store-cards

lint: $(READY) js/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npm --prefix js run check

bundle: js/node_modules  ## Rebuild inplace_magic/static from js/
	npm --prefix js run build

examples: $(READY)  ## Run the notebooks and store their outputs
	$(BIN)/python -m scripts.refresh_examples

screenshots: $(READY)
	$(BIN)/python -m scripts.screenshots

benchmark: $(READY)
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.scale

real-models:
	scripts/matrix.sh real-models

matrix:
	scripts/matrix.sh oldest python-3.12 python-3.14 newest

install-check: $(READY)
	scripts/check_install.sh

$(READY): pyproject.toml hatch_build.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

$(STANDIN_DIR)/libstandin.so: $(STANDIN_DIR)/device.o $(STANDIN_DIR)/kernels.o
	$(CXX) -shared $^ -L$(TORCH)/lib -lc10 -ltorch_cpu -Wl,-rpath,$(TORCH)/lib -o $@

$(STANDIN_DIR)/sitecustomize.py: tests/standin/sitecustomize.py
	install -D -m 644 $< $@

$(STANDIN_DIR)/%.o: tests/standin/%.cpp tests/standin/device.h $(READY)
	mkdir -p $(@D)
	$(CXX) -std=c++20 -Wall -Werror -fPIC -isystem $(TORCH)/include -c $< -o $@

js/node_modules: js/package-lock.json
	npm --prefix js ci
	touch $@
