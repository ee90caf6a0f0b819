# The test of every op of a back end against the reference. It lies beside bin/, so that it finds the CUDA
# module as the tools do.
OPS_TEST := $(BUILD)/tests/test-ops

$(OPS_TEST): $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/ops/*.c)) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@
