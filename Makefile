BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 -Werror
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -fopenmp -fPIC -fno-math-errno -I. -Ilibcommon $(WARNINGS) $(CFLAGS)
LDLIBS = -Wl,--as-needed -ldnnl -llmdb -lzstd -lxxhash -lpng -ljpeg -lexif -ljansson -lutf8proc \
	-lpcre2-8 -ldl -lm

SOURCES := $(wildcard libcommon/*/*.c cache-format/*.c kernels/*.c kernels/reference/*.c kernels/cpu/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(BUILD)/obj/embedded_files.o
TOOLS := $(patsubst tools/%.c,$(BUILD)/bin/%,$(wildcard tools/*.c))
LIBRARY := $(BUILD)/libdit.a

.PHONY: all
.SECONDARY:
all: $(LIBRARY) $(TOOLS)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/embedded_files.o: scripts/embed-files $(sort $(wildcard configs/gpus.json configs/models/*.json))
	@mkdir -p $(@D)
	$^ | $(CC) $(ALL_CFLAGS) -xc -c - -o $@

$(LIBRARY): $(OBJECTS)
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/bin/%: $(BUILD)/obj/tools/%.o $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

include $(wildcard mk/*.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
