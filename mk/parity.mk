# make parity and make bench, beside PyTorch, diffusers, PEFT and transformers, and the test data that those write.
# A rule that needs them depends on `venv` and runs $(PEER_PYTHON). Set PEER_PYTHON to use packages that are already
# installed.
PEER_VENV := build/venv
PEER_PYTHON ?= $(PEER_VENV)/bin/python

.PHONY: venv fixtures demo-model tokenizer-cases

ifeq ($(PEER_PYTHON),$(PEER_VENV)/bin/python)
venv: $(PEER_VENV)/installed
endif

$(PEER_VENV)/installed: tests/parity/requirements.txt
	@echo "Installing PyTorch, diffusers, PEFT and transformers in $(PEER_VENV) (about 7 GB)."
	python3 -m venv $(PEER_VENV) || { echo "This needs Python 3.11 or later, with venv" \
		"(Debian: apt-get install python3-venv)." >&2; exit 1; }
	$(PEER_PYTHON) -m pip install --quiet --requirement $<
	touch $@

fixtures: venv
	$(PEER_PYTHON) -m tests.data.make_fixtures
	$(PEER_PYTHON) -m tests.data.make_adapters
	$(PEER_PYTHON) -m tests.data.make_lokrs
	$(PEER_PYTHON) -m tests.data.make_qwen3_families
	$(PEER_PYTHON) -m tests.data.make_qwen3_vl_families
	$(PEER_PYTHON) -m tests.data.make_qwen3_forms
	$(PEER_PYTHON) -m tests.data.make_qwen3_vl_forms
	$(PEER_PYTHON) -m tests.data.make_references

demo-model: venv
	rm -rf tests/data/tiny-flux
	$(PEER_PYTHON) -m tests.demo.train_model tests/data/tiny-flux
	$(PEER_PYTHON) -m tests.demo.draw_concept

tokenizer-cases: venv
	$(PEER_PYTHON) -m tests.tokenizers.generate tests/tokenizers/cases

# docs/dev/parity.md describes the comparisons. The -record targets store the results that `make test` compares with.
PARITY = env PARITY_COMPARE=$(abspath $(BUILD)/tests/parity-compare) PEER_PYTHON=$(PEER_PYTHON) tests/parity/run.sh
OPTIMIZER_RESULTS := tests/parity/optimizers.safetensors
TOKENIZER_TEXTS ?= 2000
TOKENIZER_SEED ?= 1
PARITY_PARTS := parity-forms parity-language-model parity-optimizers parity-tokenizers parity-validation

.PHONY: parity $(PARITY_PARTS) parity-record parity-optimizers-record parity-validation-record
parity: deps venv $(PARITY_PARTS)
	@$(MAKE) $(IN_PARALLEL) $(TOOLS) $(BUILD)/tests/parity-compare sim
	$(call run_shown,parity/live-cpu) $(PARITY) $(BUILD)/bin cpu live
	$(if $(CUBLAS_FOLDER),$(call run_shown,parity/live-sim) $(PARITY) $(SIM_BIN) cuda live)
	$(call run_shown,parity/plain-flux) $(PEER_PYTHON) -m unittest --verbose tests.gpu.test_plain_flux

# Model and adapter files in diffusers' loaders. COMFYUI=DIR, a checkout that has Z-Image, adds ComfyUI's.
parity-forms: deps ready venv
	$(call run_shown,parity/forms) $(PEER_PYTHON) -m unittest --verbose tests.parity.test_forms \
		tests.parity.test_adapter_layouts tests.parity.test_arithmetic

parity-language-model: deps ready venv
	$(call run_shown,parity/language-model) $(PEER_PYTHON) -m tests.parity.language_model $(BUILD)/bin

parity-optimizers: deps venv
	@$(MAKE) $(IN_PARALLEL) $(SIM_BIN)/parity-optimizers sim
	$(PEER_PYTHON) -m tests.parity.optimizers $(BUILD)/optimizers.safetensors
	$(BUILD)/tests/parity-optimizers cpu $(BUILD)/optimizers.safetensors
	$(if $(CUBLAS_FOLDER),$(SIM_BIN)/parity-optimizers cuda $(BUILD)/optimizers.safetensors)

parity-tokenizers: venv $(BUILD)/tests/test_tokenizer
	$(PEER_PYTHON) -m tests.tokenizers.generate $(BUILD)/tokenizer-cases --count $(TOKENIZER_TEXTS) \
		--seed $(TOKENIZER_SEED)
	$(call run_shown,parity/tokenizers) $(BUILD)/tests/test_tokenizer $(BUILD)/tokenizer-cases

parity-validation parity-validation-record: deps ready venv
	$(PEER_PYTHON) -m tests.parity.validation $(BUILD)/bin $(if $(filter %-record,$@),--record)
	$(PEER_PYTHON) -m tests.parity.guidance $(BUILD)/bin $(if $(filter %-record,$@),--record)

parity-record: parity-optimizers-record parity-validation-record $(TOOLS) $(BUILD)/tests/parity-compare venv
	$(PARITY) $(BUILD)/bin cpu record

parity-optimizers-record: venv
	$(PEER_PYTHON) -m tests.parity.optimizers $(OPTIMIZER_RESULTS)

# make bench: all of the next four, beside diffusers + PEFT. BENCH_FLAGS="--rounds 1" shortens them.
# make bench-steps: training steps. BENCH_FLAGS="--case sd3-lora" chooses one.
# make bench-tools: the VAE, T5, sampling and start-up.
# make bench-encoder: Qwen3, beside transformers.
# make bench-ranks: two one-thread ranks beside one.
# make bench-ops: single ops, on one thread.
.PHONY: bench bench-steps bench-tools bench-encoder bench-ranks bench-ops
bench: ready venv
	@$(MAKE) -j1 --keep-going bench-steps bench-tools bench-encoder bench-ranks

bench-steps: all venv $(BUILD)/tests/bench-ops
	$(PEER_PYTHON) -m tests.bench.compare --build $(BUILD) $(BENCH_FLAGS)

bench-tools: all venv
	$(PEER_PYTHON) -m tests.bench.tools --build $(BUILD) $(BENCH_FLAGS)

bench-encoder: all venv
	$(PEER_PYTHON) -m tests.bench.language_model --build $(BUILD) $(BENCH_FLAGS)

bench-ranks: all
	python3 -m tests.bench.ranks --build $(BUILD) $(BENCH_FLAGS)

bench-ops: $(BUILD)/tests/bench-ops
	$< 1
