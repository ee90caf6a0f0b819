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
