# Each target does its own set-up in .venv, given Python 3.11 or newer and a C compiler.
# docs/contributing.md describes them. ARGS goes to `sparseops bench` or to pytest.

PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
BIN := $(VENV)/bin
# Bytecode is written on first import, which is far less work than compiling all of PyTorch when it is installed.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile

files = $(shell find $(1) -type f \( $(foreach suffix,$(2),-name '*.$(suffix)' -o) -false \))
CPU_TESTS := -m "not (cuda or gpu or hardware or stand_in)"
KERNEL_TESTS := tests/products tests/graph tests/elementwise tests/switch/test_conversions.py
LESSER_ISAS := from sparseops._backends.cpu.runtime import ISA, ISA_NAMES as names; print(*names[:names.index(ISA)])
HAS_NVCC := $(BIN)/python -c 'import runpy; exit(not runpy.run_path("src_cuda/build.py")["find_nvcc"]())'

.PHONY: bench test test-cpu test-suite test-isas test-paddle test-scipy test-stand-in test-gpu lint docs sanitize wheel gpu-bundle build nvcc clean

bench: build
	$(BIN)/sparseops bench $(ARGS)

test: test-cpu
	@if $(HAS_NVCC) && command -v g++ >/dev/null; then $(MAKE) --no-print-directory test-stand-in; \
	else echo "The CUDA tests were left out: they need g++ and nvcc 13, which 'make nvcc' installs."; fi

test-cpu: test-suite test-isas test-paddle

test-suite: build $(VENV)/group-test
	$(BIN)/pytest --numprocesses=auto --dist=loadfile $(CPU_TESTS) $(ARGS)

test-isas: build $(VENV)/group-test
	for isa in $$($(BIN)/python -c '$(LESSER_ISAS)'); do \
	    SPARSEOPS_ISA=$$isa $(BIN)/pytest $(CPU_TESTS) $(KERNEL_TESTS) $(ARGS) || exit; \
	done

# Paddle changes the process that imports it. The group leaves it out where it has no wheel.
test-paddle: build $(VENV)/group-test
	@if $(BIN)/python -m pip show --quiet paddlepaddle 2>/dev/null; then \
	    $(BIN)/pytest --paddle tests/with_paddle tests/test_docs.py; \
	else echo "The Paddle tests were left out: Paddle 3.3.1 has no wheel for this machine."; fi

# SciPy's own tests of products, conversions and iterative solvers, with all that we can do sent to our kernels.
SCIPY_TESTS := $(addprefix scipy.sparse.,tests.test_base tests.test_coo tests.test_csr tests.test_csc \
    tests.test_arithmetic1d linalg._isolve linalg.tests.test_interface linalg.tests.test_expm_multiply \
    linalg.tests.test_matfuncs)
SCIPY_CONVERSIONS := conver or tocs or tocoo or transpose or constructor or from_sparse or sort or canonical or duplicates
test-scipy: build $(VENV)/group-test
	SPARSEOPS_ACCELERATE_THRESHOLD=0 PYTHONPATH=tests PYTEST_ADDOPTS= $(BIN)/sparseops run -m pytest --quiet \
	    -c /dev/null -p no:cacheprovider -p switch.reached --pyargs $(SCIPY_TESTS) -m "not slow" \
	    -k "linalg or mul or dot or matvec or matmat or pow or $(SCIPY_CONVERSIONS)" $(ARGS)

test-stand-in: build $(VENV)/group-test
	tests/cuda_host/run --every-kernel $(BIN)/pytest -m "cuda or gpu or stand_in" $(ARGS)

# Without the pool each array is an allocation of its own, so that the sanitizer knows its bounds.
test-gpu: build $(VENV)/group-test $(VENV)/group-gpu
	$(BIN)/python src_cuda/build.py
	$(BIN)/pytest --no-skip -m "not stand_in" $(ARGS)
	SPARSEOPS_CUDA_POOL=0 compute-sanitizer --error-exitcode 1 --report-api-errors no \
	    $(BIN)/pytest --no-skip -m "(cuda or gpu or hardware) and not stand_in" $(ARGS)
	$(BIN)/sparseops bench --device cuda

lint: $(VENV)/group-lint
	$(BIN)/ruff check . tests/cuda_host/run
	$(BIN)/ruff format --check . tests/cuda_host/run
	$(BIN)/cython-lint $(call files,sparseops,pyx pxd)
	@$(BIN)/clang-format --dry-run -Werror $(filter-out src_c/third_party/%,$(call files,src_c src_cuda tests,c h cu cuh cpp))
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --no-cache

docs: build $(VENV)/group-docs
	$(BIN)/mkdocs build --strict

# Left uninlined, the kernels' stages compile in a fifth of the time. Python is not instrumented, so the runtime is
# preloaded (with libstdc++, whose exceptions it intercepts), and leaks are left to tests/reliability.
# UBSan's checks of pointers would add half to the build, and ASan reports the access through such a pointer.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize=null,object-size,pointer-overflow -fno-sanitize-recover=all
SANITIZED := LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
    PYTHONPATH=$(CURDIR)/build/sanitize/lib $(BIN)/pytest --capture=sys
sanitize: $(VENV)/group-build $(VENV)/group-test
	SPARSEOPS_CUDA_ARCHS=none CFLAGS="-Og -g1 -fno-inline -Dalways_inline=unused $(SANITIZERS)" LDFLAGS="$(SANITIZERS)" \
	    $(BIN)/python setup.py --quiet build --build-base build/sanitize --build-lib build/sanitize/lib
	$(SANITIZED) $(CPU_TESTS) $(KERNEL_TESTS) $(addprefix tests/reliability/test_,any_argument.py threads.py) $(ARGS)

# As for a release, an x86-64 wheel must get all its CUBINs, unless SPARSEOPS_CUDA_ARCHS asks for fewer.
RELEASE_CUDA := $(if $(SPARSEOPS_CUDA_ARCHS),,$(filter x86_64,$(shell uname -m)))
wheel: $(VENV)/group-wheel $(if $(RELEASE_CUDA),nvcc)
	rm -rf dist wheelhouse
	$(if $(RELEASE_CUDA),SPARSEOPS_REQUIRE_CUDA=1) $(BIN)/python -m build --no-isolation
	$(BIN)/auditwheel repair --wheel-dir wheelhouse dist/*.whl

# It is built with the GPU machine's Python, in an environment of its own. The variable lets pyenv's shim find it.
BUNDLE_PYTHON ?= env PYENV_VERSION=3.12 python3.12
BUNDLE_BUILD := build/bundle
gpu-bundle:
	$(MAKE) --no-print-directory VENV=$(BUNDLE_BUILD)/venv PYTHON="$(BUNDLE_PYTHON)" nvcc $(BUNDLE_BUILD)/venv/group-wheel
	rm -rf gpu-bundle build/lib.* $(BUNDLE_BUILD)/dist $(BUNDLE_BUILD)/*.whl
	set -e; . $(BUNDLE_BUILD)/venv/bin/activate; \
	SPARSEOPS_CUDA_ARCHS=90 python -m build --wheel --no-isolation --outdir $(BUNDLE_BUILD)/dist; \
	auditwheel repair --wheel-dir $(BUNDLE_BUILD) $(BUNDLE_BUILD)/dist/*.whl; \
	python tests/gpu_bundle/build.py $(BUNDLE_BUILD)/*.whl gpu-bundle

nvcc: $(VENV)/group-build
	$(HAS_NVCC) || $(INSTALL) --group nvcc

clean:
	rm -rf $(VENV) build dist wheelhouse gpu-bundle $(call files,sparseops,so) sparseops/_cuda/cubins

# The targets that use CUBINs build them, so that `make bench` never waits for nvcc.
build: $(VENV)/built
$(VENV)/built: $(VENV)/group-build setup.py src_c/build.py $(call files,src_c sparseops,c h pyx pxd)
	@echo "Compiling the kernels, which takes a few minutes the first time."
	SPARSEOPS_CUDA_ARCHS=none $(INSTALL) --no-build-isolation --editable ".[bench]"
	@touch $@

$(VENV)/group-%: $(VENV)/ready pyproject.toml
	$(INSTALL) --group $*
	@touch $@

# Dependency groups need pip 25.1.
$(VENV)/ready:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or newer is needed: set PYTHON")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	@touch $@
