# Every target does its own set-up, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL ?= $(BIN)/pip install
CXX_SOURCES := $(shell find csrc -type f)
BUILD_INPUTS := pyproject.toml setup.py CMakeLists.txt $(CXX_SOURCES)

# A process on each core. Threads that spin while they wait would slow the other processes.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses=auto --dist=worksteal

.PHONY: check-all check-compilers check-extras check-installs check-torch-range check-triton check-wheel
.PHONY: api demo docs gpu-check lint sanitize valgrind test test-interpreted

demo: $(VENV)/.installed
	$(BIN)/fastfs demo

# This includes each Triton kernel, interpreted and compiled once, and each script of bench/.
test: $(VENV)/.developing
	$(PYTEST) -m "not compiler"

# The site goes to build/site. A broken link or anchor fails the build.
docs: $(VENV)/.developing
	$(BIN)/mkdocs build

api: $(VENV)/.developing
	$(BIN)/python scripts/api_reference.py

# The same op tests, through Triton's interpreter.
test-interpreted: $(VENV)/.developing
	TRITON_INTERPRET=1 $(PYTEST) tests/ops tests/gpu -k triton

# What only a change to the kernels or the packaging can break.
check-all: sanitize valgrind test-interpreted check-compilers check-triton check-wheel

check-compilers: $(VENV)/.developing
	$(PYTEST) -m compiler

# Every extra must resolve beside PyPI's torch, which is a CUDA build. uv reads only the metadata.
check-extras: $(VENV)/.developing
	mkdir -p build
	$(BIN)/uv pip compile --quiet --system-certs --all-extras --python-platform x86_64-manylinux_2_28 pyproject.toml \
		> build/resolved.txt

# The Triton tests again, with the release that torch's CUDA build pins.
check-triton: check-extras
	$(BIN)/pip install --quiet --upgrade --target build/triton $$(grep ^triton== build/resolved.txt)
	PYTHONPATH=build/triton $(PYTEST) tests/gpu/test_compiled.py
	PYTHONPATH=build/triton $(MAKE) test-interpreted

# With PYTHON's own CUDA build of torch, and no network. Results go to the folder OUT.
gpu-check:
	$(PYTHON) scripts/gpu_check.py --out "$(or $(OUT),build)" $(OPTIONS)

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/clang-format --dry-run --Werror $(filter-out %.cmake,$(CXX_SOURCES))

# The kernel tests under AddressSanitizer and UBSan, on a copy of the package.
sanitize: $(VENV)/.developing
	rm -rf build/sanitize/fastfs && mkdir -p build/sanitize && cp -r fastfs build/sanitize/
	rm build/sanitize/fastfs/_native*.so
	PATH="$(BIN):$$PATH" cmake -G Ninja -S . -B build/sanitize/cmake -DFASTFS_SANITIZE=ON \
		-DFASTFS_CUDA=OFF -DPython_EXECUTABLE="$(BIN)/python" \
		-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)" \
		-DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$(CURDIR)/build/sanitize/fastfs"
	PATH="$(BIN):$$PATH" cmake --build build/sanitize/cmake --parallel $$(nproc)
	cd build/sanitize && ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		$(BIN)/python -m pytest --capture=sys ../../tests/ops ../../tests/encoders/native -k "cpu- or native" -m "not huge"

# Valgrind's processor lacks AVX-512, so this finds any of it that leaks into the other kernels.
valgrind: $(VENV)/.developing
	valgrind --quiet --tool=none $(BIN)/python tests/ops/without_avx512.py

# Each installs into a new environment outside the checkout. docs/install.md says what they check.
check-wheel:
	$(PYTHON) scripts/check_install.py no-compiler no-deps wheel

check-installs:
	$(PYTHON) scripts/check_install.py no-compiler no-deps wheel sdist git

check-torch-range:
	$(PYTHON) scripts/check_install.py torch-range

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install --quiet torch==2.13.0 --editable .
	touch $@

$(VENV)/.developing: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
