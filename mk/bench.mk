OPS_BENCH := $(BUILD)/tests/bench-ops

$(OPS_BENCH): $(BUILD)/obj/tests/bench/bench_ops.o $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@
