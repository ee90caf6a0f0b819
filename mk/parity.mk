# The peer: PyTorch, diffusers, PEFT and transformers. A rule that needs it depends on `venv` and
# runs $(PEER_PYTHON). Set PEER_PYTHON to use packages that are already installed.
PEER_VENV := build/venv
PEER_PYTHON ?= $(PEER_VENV)/bin/python

.PHONY: venv fixtures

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

# docs/parity.md describes the comparisons.
PARITY_COMPARE := $(BUILD)/tests/parity-compare
PARITY := env PARITY_COMPARE=$(abspath $(PARITY_COMPARE)) PEER_PYTHON=$(PEER_PYTHON) tests/parity/run.sh

$(PARITY_COMPARE): $(BUILD)/obj/tests/parity/compare.o $(LIBRARY)
	$(LINK)

.PHONY: parity parity-record
parity: deps venv
	@$(MAKE) $(IN_PARALLEL) $(TOOLS) $(PARITY_COMPARE) sim
	$(call run_shown,parity/live-cpu) $(PARITY) $(BUILD)/bin cpu live
	$(if $(CUBLAS_FOLDER),$(call run_shown,parity/live-sim) $(PARITY) $(SIM_BIN) cuda live)
	$(call run_shown,parity/plain-flux) $(PEER_PYTHON) -m unittest --verbose tests.gpu.test_plain_flux

parity-record: $(TOOLS) $(PARITY_COMPARE) venv
	$(PARITY) $(BUILD)/bin cpu record

SUITES += suite/parity/cpu
suite/parity/cpu: $(TOOLS) $(PARITY_COMPARE)
	$(RUN_SUITE) $(PARITY) $(BUILD)/bin cpu

ifneq ($(CUBLAS_FOLDER),)
PLAIN_SUITES += suite/parity/sim
suite/parity/sim: sim $(PARITY_COMPARE)
	$(RUN_SUITE) $(PARITY) $(SIM_BIN) cuda
endif
