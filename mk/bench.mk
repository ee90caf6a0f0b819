# make bench: training steps beside diffusers + PEFT. BENCH_FLAGS="--case sd3-lora --rounds 5" changes its settings.
# make bench-ops: single ops, on one thread.
OPS_BENCH := $(BUILD)/tests/bench-ops

$(OPS_BENCH): $(BUILD)/obj/tests/bench/bench_ops.o $(LIBRARY)
	$(LINK)

.PHONY: bench bench-ops
bench: ready venv
	@$(MAKE) $(OPS_BENCH)
	$(PEER_PYTHON) -m tests.bench.compare --build $(BUILD) $(BENCH_FLAGS)

bench-ops: $(OPS_BENCH)
	$< 1
