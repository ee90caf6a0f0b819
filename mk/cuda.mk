# The CUDA back end; docs/reference/machines.md lists the variables.

# The module, which takes all else that it needs from libdit.a.
CUDNN_SOURCES := $(addprefix kernels/cuda/dnn_,library.c graph.c formulas.c)
CUDA_HOST_SOURCES = $(filter-out $(CUDA_LIBRARY_SOURCES) $(if $(CUDNN_FOLDER),,$(CUDNN_SOURCES)), \
	$(wildcard kernels/cuda/*.c))
CUDA_KERNEL_SOURCES := $(wildcard kernels/cuda/*.cu)
CUDA_MODULE := $(BUILD)/lib/libdit-cuda.so

# A tool and its module must agree on these, so each holds their checksum. The second module is the simulated one.
CUDA_INTERFACE := $(sort $(wildcard kernels/*.h)) kernels/cuda/module.h \
	$(sort $(wildcard $(addprefix kernels/cuda/,totals.[ch] workspace.[ch] *_layout.[ch]))) libcommon/base/dtype.h libcommon/base/error.h
CUDA_INTERFACE_FLAG = -DDIT_CUDA_INTERFACE=$(firstword $(shell cat $(CUDA_INTERFACE) | cksum))
cuda_interface_holders := $(BUILD)/obj/kernels/cuda/loader.o \
	$(foreach module,module sim,$(BUILD)/obj/$(module)/kernels/cuda/module.o)
$(cuda_interface_holders): $(CUDA_INTERFACE)
$(cuda_interface_holders): private ALL_CFLAGS += $(CUDA_INTERFACE_FLAG)

CUDA ?= 1
ifeq ($(origin NVCC),undefined)
# Ubuntu 22.04's package puts CUDA 11 on PATH, often beside a later toolkit.
cuda_if_recent = $(if $(shell $1 --version 2>/dev/null | grep -E 'release (1[2-9]|[2-9][0-9])\.'),$1)
NVCC := $(firstword $(foreach nvcc,$(wildcard $(CUDA_HOME:%=%/bin/nvcc)) $(shell command -v nvcc) \
	$(wildcard /usr/local/cuda/bin/nvcc /opt/cuda/bin/nvcc),$(call cuda_if_recent,$(nvcc))))
endif
CUDA_ROOT := $(patsubst %/bin/,%,$(dir $(realpath $(if $(NVCC),$(shell command -v $(NVCC))))))

CUDA_MAJOR := $(if $(CUDA_ROOT),$(shell $(NVCC) --version | sed -En 's/.*release ([0-9]+)\..*/\1/p'))

# `make cudnn` installs below this, and the installed module goes on loading cuDNN from there.
CUDNN_PACKAGES ?= $(HOME)/.local/share/dit-cudnn
CUDA_PREFIXES ?= $(CONDA_PREFIX) /usr/local /usr
PYTHON ?= python3
# NAME_INCLUDE and NAME_FOLDER for CUBLAS, CUDNN and NCCL, among others. What is not found stays empty, whatever
# the environment holds.
$(foreach name,CUBLAS CUDNN NCCL,$(eval $(name)_INCLUDE :=)$(eval $(name)_FOLDER :=))
$(foreach setting,$(if $(CUDA_ROOT),$(shell CC='$(CC)' PYTHON='$(PYTHON)' CUDNN_HOME='$(abspath $(CUDNN_HOME))' \
	NCCL_HOME='$(abspath $(NCCL_HOME))' scripts/find-cuda-libraries $(BUILD)/obj '$(CUDA_MAJOR)' $(CUDA_ROOT) \
	$(CUDA_PREFIXES) $(abspath $(wildcard $(CUDNN_PACKAGES)/nvidia/*)))),$(eval $(setting)))

# cuDNN and NCCL come before the toolkit, which may hold others. The toolkit comes before cuBLAS, which pip puts
# beside a part of the runtime's headers. The compiler's own folders are not named: that would break the C++
# library's headers.
CUDA_INCLUDES := $(addprefix -isystem ,$(filter-out /usr/include /usr/local/include, \
	$(CUDNN_INCLUDE) $(NCCL_INCLUDE) $(CUDART_INCLUDE) $(CUBLAS_INCLUDE)))
CUDA_INCLUDES += $(if $(CUDNN_FOLDER),-DDIT_WITH_CUDNN -DDIT_NVRTC_FOLDER=\"$(NVRTC_FOLDER)\")
# Older versions of nccl.h name their bf16 type only under this macro, which CUDA sets only for C++.
CUDA_INCLUDES += $(if $(NCCL_FOLDER),-DDIT_WITH_NCCL -D__CUDA_BF16_TYPES_EXIST__=)

cuda_known_archs = $(patsubst compute_%,%,$(shell $(NVCC) --list-gpu-arch))
cuda_usual_archs = $(filter $(cuda_known_archs),75 80 86 89 90 100 120)
# CUDA_CARDS is those of this machine. One that nvcc does not know gets the PTX of its latest usual card.
CUDA_ARCHS ?= $(if $(CUDA_CARDS),$(filter $(CUDA_CARDS) $(if $(filter-out $(cuda_known_archs),$(CUDA_CARDS)), \
	$(lastword $(cuda_usual_archs))),$(shell printf '%s\n' $(cuda_known_archs) | sort -n)),$(cuda_usual_archs))
# 86 and 89 add no instruction that the kernels use, so they are assembled from 80's PTX, which saves time.
cuda_ptx = compute_$(if $(filter 86 89,$1),80,$1)
# The last one's PTX serves later cards. 75's would trap on them, for want of bf16 products.
cuda_targets = $(foreach arch,$(CUDA_ARCHS),-gencode=arch=$(call cuda_ptx,$(arch)),code=sm_$(arch)) \
	$(foreach ptx,$(call cuda_ptx,$(patsubst 75,80,$(lastword $(CUDA_ARCHS)))),-gencode=arch=$(ptx),code=$(ptx))
NVCCFLAGS ?= -O2 -lineinfo
ALL_NVCCFLAGS = -std=c++17 -I. -Ilibcommon $(WERROR:%=%=all-warnings) -Wno-deprecated-gpu-targets \
	-Xptxas=-v -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra \
	$(cuda_targets) $(NVCCFLAGS)

CUBLAS_LIBRARIES := $(foreach name,cublas cublasLt,$(CUBLAS_FOLDER)/lib$(name).so.$(CUBLAS_MAJOR))
cuda_run_path := $(CUDNN_FOLDER) $(NCCL_FOLDER) $(CUBLAS_FOLDER) $(if $(CUDNN_FOLDER),$(CUDNN_CUBLAS_FOLDER))
CUDA_OBJECTS := $(patsubst %,$(BUILD)/obj/module/%.o,$(basename $(CUDA_HOST_SOURCES) $(CUDA_KERNEL_SOURCES)))
CUDA_SETTINGS := $(BUILD)/obj/module/settings
CUDA_VISIBILITY := -fvisibility=hidden

ifeq ($(CUDA_ROOT),)
CUDA_LACKS := no CUDA toolkit (12 or later) was found. CUDA_HOME names one
else ifeq ($(CUBLAS_FOLDER),)
CUDA_LACKS := no cuBLAS was found, in $(CUDA_ROOT), the system or the packages of $(PYTHON). PYTHON names another
else
CUDA_LACKS :=
endif

# A plain build goes on without the module. `make cuda` and `make CUDA=1` ask for it, and fail without it.
.PHONY: cuda cuda-if-found cudnn
all: $(if $(filter 0,$(CUDA))$(SANITIZERS),,$(if $(filter 1:command,$(CUDA):$(origin CUDA)),cuda,cuda-if-found))

ifneq ($(filter 0,$(CUDA))$(SANITIZERS),)
cuda: ;
else ifneq ($(CUDA_LACKS),)
cuda-if-found:
	@echo "Left out: the GPU back end, since $(CUDA_LACKS)."
cuda:
	@echo "The GPU back end cannot be built, since $(CUDA_LACKS)." >&2; exit 1
else
cuda cuda-if-found: $(CUDA_MODULE)
endif

# Apart from PyTorch's packages, since PyTorch pins its own cuDNN. cuDNN needs the cuBLAS of its version of CUDA.
cudnn:
	@$(if $(CUDA_LACKS),echo "cuDNN cannot be chosen; $(CUDA_LACKS)." >&2; exit 1)
	@# pip replaces the whole of nvidia/, so that must not be another installer's.
	@[ ! -e '$(CUDNN_PACKAGES)/nvidia' ] || [ -e '$(CUDNN_PACKAGES)/.made-by-dit' ] || { echo \
		"$(CUDNN_PACKAGES)/nvidia is not dit's, and pip would replace it. Name a new folder in CUDNN_PACKAGES." >&2; exit 1; }
	@mkdir -p '$(CUDNN_PACKAGES)' && touch '$(CUDNN_PACKAGES)/.made-by-dit'
	$(PYTHON) -m pip install --upgrade --no-deps --target '$(CUDNN_PACKAGES)' 'nvidia-cudnn-cu$(CUBLAS_MAJOR)>=9.16,<10' \
		'nvidia-cuda-nvrtc$(if $(filter 12,$(CUBLAS_MAJOR)),-cu12)==$(CUBLAS_MAJOR).*'
	@echo "Now build and install dit again."

$(CUDA_SETTINGS): always
	$(call remember,$(COMPILER_SETTINGS) $(NVCC) $(ALL_NVCCFLAGS) $(CUDA_INCLUDES) $(cuda_run_path) $(CUDNN_VERSION))

$(BUILD)/obj/module/%.o: %.c $(CUDA_SETTINGS)
	$(call step,CC) $(CC) $(ALL_CFLAGS) $(CUDA_INCLUDES) $(CUDA_VISIBILITY) -MMD -MP -c $< -o $@

# What ptxas says of each kernel's registers is kept for tests/cuda/kernels.bats, and only the rest is shown.
$(BUILD)/obj/module/%.o: %.cu $(CUDA_SETTINGS)
	$(call step,NVCC) $(NVCC) $(ALL_NVCCFLAGS) -MMD -MP -c $< -o $@ 2>$(@:.o=.ptxas); status=$$?; \
		grep -Ev '^ptxas info|bytes stack frame' $(@:.o=.ptxas) >&2; exit $$status

# The runtime is linked statically, and finds the driver by itself. cuDNN is loaded through the run path. That must be
# a RUNPATH, as cuDNN's own is: an RPATH would come before LD_LIBRARY_PATH for only a part of cuDNN.
$(CUDA_MODULE): $(CUDA_OBJECTS) $(LIBRARY)
	$(call step,LINK) $(CXX) $(LDFLAGS) -shared -Wl,-z,defs,--exclude-libs,ALL,--enable-new-dtags -o $@ $^ \
		$(cuda_run_path:%=-Wl,-rpath,%) $(CUBLAS_LIBRARIES) $(CUDART_LIBRARY) -lrt -lpthread -ldl
	@$(SHOW_CUDA_LIBRARIES)

SHOW_CUDA_LIBRARIES = echo "GPU back end: $(CUDA_ARCHS:%=sm_%), with the toolkit in $(CUDA_ROOT)" && \
	cat $(BUILD)/obj/cuda-libraries
