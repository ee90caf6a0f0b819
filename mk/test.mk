# make test. To add a suite from another fragment:
#
#     SUITES += suite/NAME          # with and without sanitizers; PLAIN_SUITES for without only
#     suite/NAME: $(BUILD)/tests/PROGRAM
#     	$(RUN_SUITE) $< ARGUMENTS
#
# scripts/run-suite says how a suite's tests are counted.

RESULTS ?= $(BUILD)/test-results
SUITE_SECONDS ?= 900
RUN_SUITE = @DIT_BIN=$(abspath $(BUILD)/bin) scripts/run-suite $(RESULTS) \
	$(if $(SANITIZERS),asan/)$(@:suite/%=%) $(SUITE_SECONDS)
# $(call run_shown,NAME) goes before a long check outside `make test`: it is counted as a suite, and shows its output.
run_shown = @DIT_BIN=$(abspath $(BUILD)/bin) SHOW_OUTPUT=1 scripts/run-suite $(RESULTS) $1 0

# Programs that tests use, in $(BUILD)/tests/. Every bats file may count on them.
TEST_HELPERS += $(patsubst tests/slow/%.c,$(BUILD)/tests/%,$(wildcard tests/slow/*.c))
$(BUILD)/tests/%: $(BUILD)/obj/tests/slow/%.o $(LIBRARY)
	$(LINK)

UNIT_SUPPORT := $(BUILD)/tests/libsupport.a
$(UNIT_SUPPORT): $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))
	$(call step,AR) rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/tests/test_%: $(BUILD)/obj/tests/unit/test_%.o $(UNIT_SUPPORT) $(LIBRARY)
	$(LINK) -lcmocka

UNIT_SUITES := $(patsubst tests/unit/test_%.c,suite/unit/%,$(wildcard tests/unit/test_*.c))
$(UNIT_SUITES): suite/unit/%: $(BUILD)/tests/test_% $(TEST_HELPERS)
	$(RUN_SUITE) $<

TOOL_SUITES := $(patsubst tests/%.bats,suite/%,$(wildcard tests/tools/*.bats))
SLOW_SUITES := $(patsubst tests/%.bats,suite/%,$(wildcard tests/slow/*.bats))
$(TOOL_SUITES) $(SLOW_SUITES): suite/%: all $(TEST_HELPERS)
	$(RUN_SUITE) bats --tap --print-output-on-failure tests/$*.bats
$(SLOW_SUITES): SUITE_SECONDS = 0

SUITES += $(UNIT_SUITES) $(TOOL_SUITES)
# Long under the sanitizers, and mostly the same code as other suites; ASAN=all runs them there too.
SELDOM_SANITIZED := $(addprefix suite/,sim/ops ranks/results $(addprefix tools/,cli dataset-training every-option examples \
	fp16 optimizers real-tensors speed training-methods validation-loss))
SANITIZED_SUITES := $(filter-out $(if $(filter all,$(ASAN)),,$(SELDOM_SANITIZED)),$(SUITES))
CHOSEN_SUITES := $(filter-out $(EXCEPT:%=suite/%%), \
	$(filter suite/$(ONLY)%,$(if $(SANITIZERS),$(SANITIZED_SUITES),$(SUITES) $(PLAIN_SUITES))))

.PHONY: recent-bats test test-slow suites sanitized-suites $(SUITES) $(PLAIN_SUITES) $(SLOW_SUITES)
suites: $(CHOSEN_SUITES)

sanitized-suites:
	@$(if $(filter all,$(ASAN))$(ONLY),,echo "Left out of the sanitized run, unless ASAN=all: $(SELDOM_SANITIZED:suite/%=%).")
	@$(MAKE) BUILD=$(BUILD)/asan RESULTS=$(RESULTS) suites

# Earlier versions lack what the suites use.
recent-bats: deps
	@{ echo 'Bats 1.7'; bats --version; } | sort --version-sort --check=quiet || \
		{ echo "The tests need bats 1.7 or later, which Debian has from 12 on and Ubuntu from 24.04." >&2; exit 1; }

test: recent-bats
	@rm -rf $(RESULTS)
	@$(MAKE) $(IN_PARALLEL) --keep-going suites $(if $(SANITIZERS)$(filter 0,$(ASAN)),,sanitized-suites); \
		scripts/sum-suites $(RESULTS) $$?

# One at a time: each may take most of the machine's memory.
test-slow: recent-bats ready
	@scripts/install-packages slow
	@rm -rf $(RESULTS)
	@$(MAKE) -j1 --keep-going $(SLOW_SUITES) all; scripts/sum-suites $(RESULTS) $$?
