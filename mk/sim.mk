# make sim: the same tools, on a simulated GPU. docs/simulator.md describes it.

SIM_BIN := $(BUILD)/sim/bin
# The loader prefers a driver that lies beside the module. All the stand-ins are in this one.
SIM_DRIVER := $(BUILD)/sim/lib/libcuda.so.1
SIM_MODULE := $(BUILD)/sim/lib/libdit-cuda.so

sim_left_out := $(if $(CUDNN_FOLDER),,tests/sim/libraries/cudnn% %/scenarios/convolution.c) \
	$(if $(NCCL_FOLDER),,%/libraries/nccl.c %/scenarios/collectives.c)
sim_objects = $(patsubst %,$(BUILD)/obj/sim/%.o,$(basename $(filter-out $(sim_left_out),$1)))
# A CPU forgives a misaligned load, and a GPU does not.
SIM_CHECKS := $(SANITIZERS) -fsanitize=alignment,bounds -fno-sanitize-recover=all
SIM_CXXFLAGS = -x c++ -std=c++17 -fPIC -fno-exceptions -fno-strict-aliasing -fno-math-errno -I. -Ilibcommon \
	-Itests/sim/include $(CUDA_INCLUDES) -Wall -Wextra -Wno-unknown-pragmas $(WERROR) $(SIM_CHECKS) $(CFLAGS)
# An RPATH, unlike a RUNPATH, comes before a real driver in LD_LIBRARY_PATH.
SIM_LINK = $(call step,LINK) $(CXX) $(SIM_CHECKS) $(CFLAGS) $(LDFLAGS) $^ -o $@ \
	-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib'

SIM_SETTINGS := $(BUILD)/obj/sim/settings
$(SIM_SETTINGS): always
	$(call remember,$(COMPILER_SETTINGS) $(CXX) $(SIM_CXXFLAGS))

$(BUILD)/obj/sim/%.o: %.c $(SIM_SETTINGS)
	$(call step,CC) $(CC) $(ALL_CFLAGS) $(CUDA_INCLUDES) -fno-semantic-interposition -MMD -MP -c $< -o $@

$(BUILD)/obj/sim/%.o: %.cu tests/sim/include/cuda_runtime.h tests/sim/device/grid.h $(SIM_SETTINGS)
	$(call step,CXX) $(CXX) $(SIM_CXXFLAGS) -MMD -MP -c $< -o $@

$(SIM_DRIVER): $(call sim_objects,$(wildcard tests/sim/device/*.c tests/sim/libraries/*.c)) $(LIBRARY)
	$(SIM_LINK) -shared -Wl,-z,defs,--exclude-libs,ALL,-Bsymbolic-functions,-soname,$(@F) -ldnnl

$(SIM_MODULE): $(call sim_objects,$(CUDA_HOST_SOURCES) $(CUDA_KERNEL_SOURCES) tests/sim/module_hooks.c tests/sim/op_counts.c) \
		$(SIM_DRIVER) $(LIBRARY)
	$(SIM_LINK) -shared -Wl,-z,defs,--exclude-libs,ALL,--wrap=self_check,--wrap=link_check,--wrap=dispatch_op,--wrap=dlopen,--wrap=access -ldl

SIM_SCENARIOS := $(SIM_BIN)/test-simulator
$(SIM_SCENARIOS): $(call sim_objects,$(wildcard tests/sim/scenarios/*.c*)) $(SIM_DRIVER) $(LIBRARY)
	$(SIM_LINK)

# Copies, because a program finds the module from its own real path.
SIM_TOOLS := $(TOOLS:$(BUILD)/bin/%=$(SIM_BIN)/%)
$(SIM_TOOLS): $(SIM_BIN)/%: $(BUILD)/bin/%
	$(call step,COPY) cp -f $< $@
$(SIM_BIN)/test-ops: $(OPS_TEST)
	$(call step,COPY) cp -f $< $@

SIM_SUITES := $(patsubst tests/%.bats,suite/%,$(wildcard tests/sim/*.bats))

.PHONY: sim
ifeq ($(CUBLAS_FOLDER),)
sim:
	@echo "Left out: the simulated GPU, since it needs the headers of the CUDA toolkit."

# Every suite that needs it, from any fragment, so that each is listed as skipped.
SIM_LEFT_OUT := $(SIM_SUITES) $(addprefix suite/,sim/stand-ins sim/ops faults/kills-sim parity/sim parity/optimizers-sim \
	plans/budgets-sim)
PLAIN_SUITES += $(SIM_LEFT_OUT)
$(SIM_LEFT_OUT):
	$(RUN_SUITE) echo "ok 1 # skip the simulated GPU needs the headers of the CUDA toolkit"
else
sim: $(SIM_MODULE) $(SIM_TOOLS) $(SIM_BIN)/test-ops

suite/slow/simulated-gpu suite/slow/gpu-check: sim

PLAIN_SUITES += suite/sim/stand-ins
suite/sim/stand-ins: $(SIM_SCENARIOS)
	$(RUN_SUITE) $<

SUITES += suite/sim/ops
# Otherwise gcc 12's leak check can crash on the thread-local data of a library that was loaded late.
suite/sim/ops: export ASAN_OPTIONS := intercept_tls_get_addr=0
suite/sim/ops: $(SIM_MODULE) $(SIM_BIN)/test-ops
	$(RUN_SUITE) $(SIM_BIN)/test-ops --device cuda $(if $(SANITIZERS),--quick)

PLAIN_SUITES += $(SIM_SUITES)
$(SIM_SUITES): suite/%: sim
	$(RUN_SUITE) bats --tap --print-output-on-failure tests/$*.bats
endif
