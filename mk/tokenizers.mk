# The tokenizers against transformers, live. `make parity-tokenizers TOKENIZER_TEXTS=100000` tries more texts.
TOKENIZER_TEXTS ?= 2000
TOKENIZER_SEED ?= 1

.PHONY: parity parity-tokenizers tokenizer-cases
parity: parity-tokenizers

parity-tokenizers: venv $(BUILD)/tests/test_tokenizer
	$(PEER_PYTHON) -m tests.tokenizers.generate $(BUILD)/tokenizer-cases --count $(TOKENIZER_TEXTS) \
		--seed $(TOKENIZER_SEED)
	$(call run_shown,parity/tokenizers) $(BUILD)/tests/test_tokenizer $(BUILD)/tokenizer-cases

# Rewrites the cases that `make test` uses.
tokenizer-cases: venv
	$(PEER_PYTHON) -m tests.tokenizers.generate tests/tokenizers/cases
