# make parity-forms: model and adapter files against diffusers' loaders. docs/parity.md describes it.
# Add COMFYUI=DIR, a checkout, to check ComfyUI's loader too.

.PHONY: parity-forms
parity: parity-forms
parity-forms: deps ready venv
	$(call run_shown,parity/forms) $(PEER_PYTHON) -m unittest --verbose tests.parity.test_forms

TEST_HELPERS += $(BUILD)/tests/parity-compare
