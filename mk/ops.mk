# The test of every op of a back end against the reference. It lies beside bin/, so that it finds the CUDA
# module as the tools do.
OPS_TEST := $(BUILD)/tests/test-ops

$(OPS_TEST): $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/ops/*.c)) $(LIBRARY)
	$(LINK)

SUITES += suite/ops
suite/ops: $(OPS_TEST)
	$(RUN_SUITE) $< --device cpu $(if $(SANITIZERS),--quick)
