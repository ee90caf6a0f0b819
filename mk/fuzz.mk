# make fuzz: ten minutes of libFuzzer on each target in tests/fuzz/. make test runs each for a fixed count.
#
#     make fuzz/config FUZZ_SECONDS=60

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600
FUZZ_DIR := $(BUILD)/fuzz
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_CFLAGS := $(filter-out -fopenmp,$(C_DIALECT)) -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all

# Only the code that reads input is compiled again; the rest comes from the ordinary library.
FUZZED_SOURCES := $(filter-out %_help.c %/resize.c,$(filter $(addsuffix /%,$(addprefix libcommon/,adapters/files base \
	checkpoint cli dataset image model_files peers report safetensors text)) cache-format/%,$(SOURCES)))
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/obj/fuzz/%.o,$(FUZZED_SOURCES) tests/fuzz/support.c)

$(BUILD)/obj/fuzz/%.o: %.c
	$(call step,CC) $(FUZZ_CC) $(FUZZ_CFLAGS) -MMD -MP -c $< -o $@

$(FUZZ_DIR)/bin/%: $(BUILD)/obj/fuzz/tests/fuzz/fuzz_%.o $(FUZZ_OBJECTS) $(LIBRARY)
	$(call step,LINK) $(FUZZ_CC) $(FUZZ_CFLAGS) $(LDFLAGS) -Wl,--wrap=file_read,--wrap=hash_equal $^ $(LDLIBS) \
		$(shell $(CC) -print-file-name=libgomp.so) -o $@

.PHONY: fuzz $(FUZZ_NAMES:%=fuzz/%)
fuzz: deps
	@$(MAKE) $(IN_PARALLEL) --keep-going $(FUZZ_NAMES:%=fuzz/%)

$(FUZZ_NAMES:%=fuzz/%): fuzz/%: $(FUZZ_DIR)/bin/%
	@tests/fuzz/run.sh $< $(FUZZ_SECONDS)

PLAIN_SUITES += $(FUZZ_NAMES:%=suite/fuzz/%)
$(FUZZ_NAMES:%=suite/fuzz/%): suite/fuzz/%: $(FUZZ_DIR)/bin/%
	$(RUN_SUITE) tests/fuzz/run.sh $< quick
