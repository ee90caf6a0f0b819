# make lint and make format. FILES="a.c b.sh" narrows them. A fragment whose sources need more flags sets them:
#
#     tidy/kernels/example/%: TIDY_FLAGS += -mavx2

FILES ?= $(sort $(patsubst ./%,%,$(shell find . \( -path ./build -o -path ./$(BUILD) -o -name .git \) -prune \
	-o -type f -print)))
C_FILES = $(filter %.c %.h %.cu %.cuh %.cpp,$(FILES))
PYTHON_FILES = $(filter %.py,$(FILES))
SHELL_FILES = $(filter %.sh %.bash %.bats scripts/% .ci/run tests/plan-examples,$(FILES))

# These include the CUDA toolkit's headers.
TOOLKIT_FILES = $(filter-out $(CUDA_LIBRARY_SOURCES),$(filter %.cu kernels/cuda/%.c tests/sim/%.c,$(FILES)))
TIDY_FILES = $(filter-out $(if $(CUBLAS_FOLDER),,$(TOOLKIT_FILES)),$(filter %.c %.cu %.cpp,$(FILES)))
TIDY_FLAGS = $(C_DIALECT)
tidy/kernels/cuda/% tidy/tests/sim/%: TIDY_FLAGS += $(CUDA_INCLUDES) $(CUDA_INTERFACE_FLAG)
tidy/%.cpp: TIDY_FLAGS = $(CXX_DIALECT)
# Clang does not know this CUDA, so kernels are read as the simulated device compiles them.
SIMULATED_LANGUAGE = -x c++ -std=c++17 -I. -Ilibcommon -Itests/sim/include $(CUDA_INCLUDES)

RUFF_VERSION := 0.17.8
RUFF ?= $(or $(shell command -v ruff),build/ruff/bin/ruff)

LINT_CHECKS := lint-format lint-includes lint-names lint-shell lint-python
.PHONY: lint $(LINT_CHECKS) format
lint: deps
	@scripts/install-packages lint
	@$(MAKE) $(IN_PARALLEL) --keep-going --output-sync $(LINT_CHECKS) $(TIDY_FILES:%=tidy/%)
	@$(if $(CUBLAS_FOLDER),,$(if $(TOOLKIT_FILES),echo "Left out: clang-tidy on the files that need the CUDA toolkit."))
	@echo "lint: no findings"

lint-format:
	@$(if $(C_FILES),clang-format --dry-run --Werror $(C_FILES))

lint-includes:
	@$(if $(C_FILES),scripts/check-includes $(C_FILES))

lint-names:
	@scripts/check-names $(filter libcommon/%,$(FILES))

lint-shell:
	@$(if $(SHELL_FILES),shellcheck --external-sources --source-path=SCRIPTDIR $(SHELL_FILES))

lint-python:
	@$(if $(PYTHON_FILES),$(MAKE) --silent $(RUFF) && $(RUFF) check --quiet $(PYTHON_FILES) && \
		$(RUFF) format --quiet --diff $(PYTHON_FILES))

tidy/%: always
	@findings=$$(clang-tidy --quiet $* -- $(if $(filter %.cu,$*),$(SIMULATED_LANGUAGE),$(TIDY_FLAGS)) \
		-fno-caret-diagnostics 2>&1) || { printf '%s\n' "$$findings"; exit 1; }

build/ruff/bin/ruff:
	@echo "Installing ruff $(RUFF_VERSION) in build/ruff."
	@python3 -m venv build/ruff && build/ruff/bin/pip install --quiet ruff==$(RUFF_VERSION)

format:
	@$(if $(C_FILES),clang-format -i $(C_FILES))
	@$(if $(PYTHON_FILES),$(MAKE) --silent $(RUFF) && $(RUFF) format --quiet $(PYTHON_FILES))
