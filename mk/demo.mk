# make demo: the five tools teach the bundled tiny model a new concept. docs/demo.md describes it.

.PHONY: demo demo-model
demo: deps
	@$(MAKE) $(IN_PARALLEL) $(TOOLS)
	@tests/demo/demo.sh $(BUILD)/bin $(BUILD)/demo

demo-model: venv
	rm -rf tests/data/tiny-flux
	$(PEER_PYTHON) -m tests.demo.train_model tests/data/tiny-flux
	$(PEER_PYTHON) -m tests.demo.draw_concept

$(BUILD)/tests/picture-distance: $(BUILD)/obj/tests/demo/distance.o $(LIBRARY)
	$(LINK)

PLAIN_SUITES += suite/demo
suite/demo: $(TOOLS) $(BUILD)/tests/picture-distance
	$(RUN_SUITE) bats --tap --print-output-on-failure tests/demo/demo.bats
