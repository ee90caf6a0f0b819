# make bench: a LoRA step beside diffusers + PEFT. BENCH_FLAGS="--rounds 5 --threads 8" changes its settings.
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
