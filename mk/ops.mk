# The test of every op of a back end against the reference. It lies beside bin/, so that it finds the CUDA
# module as the tools do.
OPS_TEST := $(BUILD)/tests/test-ops

$(OPS_TEST): $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/ops/*.c)) $(LIBRARY)
	$(LINK)

SUITES += suite/ops
suite/ops: $(OPS_TEST)
	$(RUN_SUITE) $< --device cpu $(if $(SANITIZERS),--quick)

# With sanitizers, the unrolled inner loops take five times as long to compile at -O2 -g.
$(BUILD)/obj/kernels/cpu/level_%.o: private ALL_CFLAGS += $(if $(SANITIZERS),-O1 -g1)
