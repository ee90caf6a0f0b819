# dit-validate's loss against diffusers, and its events in TensorBoard and wandb; docs/validation.md has the figures.
.PHONY: parity-validation parity-validation-record
parity: parity-validation
parity-validation: deps ready venv
	$(PEER_PYTHON) -m tests.parity.validation $(BUILD)/bin
	$(PEER_PYTHON) -m tests.parity.guidance $(BUILD)/bin

parity-record: parity-validation-record
parity-validation-record: deps ready venv
	$(PEER_PYTHON) -m tests.parity.validation $(BUILD)/bin --record
	$(PEER_PYTHON) -m tests.parity.guidance $(BUILD)/bin --record
