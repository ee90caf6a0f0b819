#include "peers/ai_toolkit_prompts.h"

#include "base/document.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/names.h"
#include "base/words.h"
#include "peers/ai_toolkit_document.h"
#include "peers/prompt_file.h"

#include <string.h>

// Those that ai-toolkit reads after a prompt.
#define FLAGS                                                                                               \
    "p2|n|n2|w|h|d|seed|l|cfg|s|steps|m|network_multiplier|gr|a|ref|ev|extra_values|frames|num_frames|fps|" \
    "ctrl_img|ctrl_idx"

typedef struct {
    const char *guidance_key; // ai-toolkit has one setting for both kinds of guidance
    json_t *warnings;
    size_t number;
} Reader;

// `name` is a flag after the prompt, or a key beside it.
static void set_setting(const Reader *r, json_t *entry, const char *name, json_t *value) {
    const char *const keys[][2] = {{"w|width", PROMPT_WIDTH},
                                   {"h|height", PROMPT_HEIGHT},
                                   {"d|seed", PROMPT_SEED},
                                   {"s|steps|sample_steps", PROMPT_STEPS},
                                   {"l|cfg|guidance_scale", r->guidance_key},
                                   {"n|neg", PROMPT_NEGATIVE}};
    AUTO_FREE char *text = json_to_bare_text(value);
    for (int i = 0; i < COUNT_OF(keys); i++) {
        if (name_position(name, keys[i][0]) >= 0) {
            json_object_set(entry, keys[i][1], json_is_false(value) ? json_null() : value);
            return;
        }
    }
    bool is_control = string_starts_with(name, "ctrl_img");
    double number;
    bool is_neutral = name_position(name, "m|network_multiplier|frames|num_frames|fps") >= 0
                          ? !text[0] || (text_to_real(text, &number) && number == 1)
                          : !value_is_on(value);
    if (is_neutral || json_is_null(value) || json_array_size(r->warnings) >= MAX_PROMPTS)
        return;
    AUTO_FREE char *warning = string_format(
        "sample prompt %zu: %.40s has no effect; %s", r->number, name,
        is_control
            ? "edits are drawn from the dataset's own pairs"
            : "a prompt takes --w, --h, --seed, --steps, --cfg and --n, and --lora-scale gives strengths");
    json_array_append_new(r->warnings, json_text(warning));
}

static void warn_of_cut(const Reader *r, const char *start, const char *end) {
    enum { MAX_SHOWN_BYTES = 60 };
    AUTO_FREE char *warning =
        string_format("sample prompt %zu: '--%.*s' is left out, as in ai-toolkit, where two hyphens end a "
                      "prompt; write one",
                      r->number, (int)min_i64(end ? end - start : MAX_SHOWN_BYTES, MAX_SHOWN_BYTES), start);
    if (json_array_size(r->warnings) < MAX_PROMPTS)
        json_array_append_new(r->warnings, json_text(warning));
}

// Any two hyphens start a flag, and flags win over keys.
static void read_line(const Reader *r, json_t *entry, const char *line) {
    for (bool is_prompt = true; line; is_prompt = false) {
        const char *end = strstr(line, "--");
        AUTO_FREE char *part = string_prefix(line, end ? end - line : (int64_t)strlen(line));
        char *text = part;
        const char *flag = is_prompt ? NULL : strsep(&text, " ");
        if (text)
            text_trim(text);
        json_auto_t *value = json_text(text ? text : "");
        if (is_prompt)
            json_object_set(entry, PROMPT_TEXT, value);
        else if (name_position(flag, FLAGS) >= 0)
            set_setting(r, entry, flag, value);
        else
            warn_of_cut(r, line, end);
        line = end ? end + 2 : NULL;
    }
}

static bool has_guidance_input(const json_t *model) {
    const char *arch = json_get_string(model, "arch");
    return arch ? name_position(arch, "flux|flex1|flux_kontext") >= 0
                : value_is_on(json_object_get(model, "is_flux"));
}

json_t *ai_toolkit_prompts(const json_t *root, json_t *warnings) {
    const json_t *process = ai_toolkit_process(root), *sample = json_object_get(process, "sample");
    json_t *listed = json_object_get(sample, json_object_get(sample, "samples") ? "samples" : "prompts");
    json_auto_t *items = ai_toolkit_named(listed, ai_toolkit_name(root));
    Reader reader = {has_guidance_input(json_object_get(process, "model")) ? PROMPT_GUIDANCE
                                                                           : PROMPT_CFG_SCALE,
                     warnings, 0};
    const json_t *seed = json_object_get(sample, "seed");
    double first = json_number_value(seed);
    bool walks = value_is_on(json_object_get(sample, "walk_seed")) &&
                 (!json_is_string(seed) || text_to_real(json_string_value(seed), &first)) && first >= 0 &&
                 first < 0x1p53;
    json_t *entries = json_array(), *item, *value;
    size_t i;
    json_array_foreach(items, i, item) {
        if (i > MAX_PROMPTS) // one too many is enough for the caller's message
            break;
        reader.number = i + 1;
        json_t *entry = json_object();
        if (walks && i > 0)
            json_object_set_new(entry, PROMPT_SEED, json_integer((json_int_t)first + (json_int_t)i));
        const char *key;
        json_object_foreach(item, key, value) {
            if (strcmp(key, PROMPT_TEXT) != 0 && !json_is_null(value))
                set_setting(&reader, entry, key, value);
        }
        read_line(&reader, entry,
                  json_is_object(item) ? json_get_string(item, PROMPT_TEXT) : json_string_value(item));
        json_array_append_new(entries, entry);
    }
    return entries;
}
