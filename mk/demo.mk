# make demo: the five tools teach the bundled tiny model a new concept. docs/demo.md describes it.

.PHONY: demo demo-model
demo: build-deps
	@$(MAKE) $(IN_PARALLEL) $(TOOLS)
	@tests/demo/demo.sh $(BUILD)/bin $(BUILD)/demo

demo-model: venv
	rm -rf tests/data/tiny-flux
	$(PEER_PYTHON) -m tests.demo.train_model tests/data/tiny-flux
	$(PEER_PYTHON) -m tests.demo.draw_concept

$(BUILD)/tests/picture-distance: $(BUILD)/obj/tests/demo/distance.o $(LIBRARY)
	$(LINK)

$(BUILD)/tests/add-outliers: $(BUILD)/obj/tests/demo/add_outliers.o $(LIBRARY)
	$(LINK)

$(BUILD)/tests/step-error: $(BUILD)/obj/tests/demo/step_error.o $(LIBRARY)
	$(LINK)

suite/sim/precision: $(BUILD)/tests/step-error

PLAIN_SUITES += suite/demo
suite/demo: $(TOOLS) $(addprefix $(BUILD)/tests/,picture-distance add-outliers step-error)
	$(RUN_SUITE) bats --tap --print-output-on-failure tests/demo
