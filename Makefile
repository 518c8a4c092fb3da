# Every target does its own set-up, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL ?= $(BIN)/pip install
CXX_SOURCES := $(shell find csrc -type f)
BUILD_INPUTS := pyproject.toml setup.py CMakeLists.txt $(CXX_SOURCES)

# A process on each core. Threads that spin while they wait would slow the other processes.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses=auto --dist=worksteal

.PHONY: check-all check-arm check-clang check-compilers check-extras check-installs
.PHONY: check-torch-range check-triton check-wheel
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
check-all: sanitize check-clang valgrind test-interpreted check-compilers check-triton check-wheel

check-compilers: $(VENV)/.developing
	$(PYTEST) -m compiler

# Every extra must resolve beside PyPI's torch, which is a CUDA build. uv reads only the metadata.
check-extras: $(VENV)/.developing
	mkdir -p build
	$(BIN)/uv pip compile --quiet --system-certs --all-extras --python-platform x86_64-manylinux_2_28 pyproject.toml \
		> build/resolved.txt

# The Triton tests again, with the release that torch's CUDA build pins. The oldest only compiles.
check-triton: check-extras
	$(BIN)/pip install --quiet --upgrade --target build/oldest-triton triton==3.6.0
	PYTHONPATH=build/oldest-triton $(PYTEST) tests/gpu/test_compiled.py -k "sm_90 and fit"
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

# $(call build-copy,FOLDER,PYTHON,OPTIONS) copies the package to FOLDER, and builds its kernels there.
define build-copy
	PATH="$(BIN):$$PATH" cmake -G Ninja -S . -B $(1)/cmake -DFASTFS_CUDA=OFF $(3) \
		-DPython_EXECUTABLE="$(2)" -Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)" \
		-DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$(CURDIR)/$(1)/fastfs"
	rm -rf $(1)/fastfs && cp -r fastfs $(1)/ && rm $(1)/fastfs/_native*.so
	PATH="$(BIN):$$PATH" cmake --build $(1)/cmake --parallel $(JOBS)
endef
JOBS ?= $(shell nproc)
KERNEL_TESTS := ../../tests/ops ../../tests/encoders/native -k "cpu- or native" -m "not huge"

# The kernel tests under AddressSanitizer and UBSan.
sanitize: $(VENV)/.developing
	$(call build-copy,build/sanitize,$(BIN)/python,-DFASTFS_SANITIZE=ON)
	cd build/sanitize && ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		$(BIN)/python -m pytest --capture=sys $(KERNEL_TESTS)

# The kernel tests on a build by clang. It needs Debian's clang and libomp-dev.
check-clang: $(VENV)/.developing
	$(call build-copy,build/clang,$(BIN)/python,-DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=clang++)
	cd build/clang && OMP_WAIT_POLICY=passive $(BIN)/python -m pytest $(KERNEL_TESTS)

# The kernel tests on an emulated Arm processor that has the dot product, and the choice of precision
# on one that lacks it. It needs Debian's g++-aarch64-linux-gnu and qemu-user.
ARM := $(CURDIR)/build/arm
ARM_OPTIONS = -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $(ARM)/root/usr/include" \
	-DCMAKE_CROSSCOMPILING_EMULATOR=env -DPython_INCLUDE_DIR="$$(echo $(ARM)/root/usr/include/python3.*)"
QUICK_TO_EMULATE := -m "not (huge or network or slow)" \
	-k "(cpu- or native) and not (test_many_rows or extreme_shapes)"
check-arm: $(ARM)/python
	$(call build-copy,build/arm,$(ARM)/python,$(ARM_OPTIONS))
	cd build/arm && OMP_WAIT_POLICY=passive QEMU_CPU=neoverse-n1 FASTFS_X86_PYTHON="$(BIN)/python" \
		./python -m pytest $(KERNEL_TESTS) $(QUICK_TO_EMULATE)
	cd build/arm && OMP_WAIT_POLICY=passive QEMU_CPU=cortex-a72 ./python -m pytest \
		../../tests/encoders/native/test_kernels.py -k "multiplier or auto"

$(ARM)/python: scripts/arm_python.sh | $(VENV)/.developing
	PATH="$(BIN):$$PATH" scripts/arm_python.sh $(ARM)

# Valgrind's processor lacks AVX-512, so this finds any of it that leaks into the other kernels.
valgrind: $(VENV)/.developing
	valgrind --quiet --tool=none $(BIN)/python tests/ops/without_avx512.py

# Each installs into a new environment outside the checkout. The script says what each one checks.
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
