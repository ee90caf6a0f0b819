// Looking up an option's name, and what to do with one that this tool lacks.
#include "base/memory.h"
#include "cli/options_internal.h"

#include <string.h>

// Every tool's options and aliases, so that one config file serves them all. A name that is listed for a tool
// but is not in its tables is refused by that tool, rather than ignored.
static const struct {
    const char *tools; // NULL: common to all, and ignored by those that have no use for it
    const char *flags, *with_values;
} known[] = {
    {NULL, "json|quiet|overwrite",
     "cache|model|pretrained-model-name-or-path|vae|ae|t5xxl|clip-l|clip-g|tokenizer|config|device|"
     "mixed-precision|memory-budget|threads|text-encoding|model-variant"},
    {"dit-bucket",
     "append|upscale|random-flip|strict|alpha-mask|shuffle-caption|enable-wildcard|enable-bucket",
     "sources|resolution|bucket-reso-steps|minimum-image-size|instance-prompt|trigger-word|repeats|"
     "reg-data-dir|mask-dir|crop-style|validation-split|preview|kohya-folders|caption-strategy|"
     "caption-extension|metadata-file|caption-column|caption-lines|caption-prefix|caption-suffix|keep-tokens|"
     "caption-separator|caption-variants|resolution-type|base-size|crop-aspect-buckets|min-bucket-reso|"
     "max-bucket-reso|crop-variants|class-prompt|num-class-images|reg-balance"},
    {"dit-vae-encode|dit-text-encode", "verify", "shard|resolution"},
    {"dit-text-encode", "append|keep-model",
     "extra-text|validation-prompt|validation-prompts|max-sequence-length"},
    {"dit-train|dit-vae-encode|dit-text-encode|dit-validate", "plan", "gpu"},
    {"dit-train",
     "use-dora|use-ema|force|gradient-checkpointing|benchmark|prodigy-decouple|prodigy-use-bias-correction|"
     "prodigy-safeguard-warmup",
     "output-dir|output-name|model-type|lora-rank|rank|lora-alpha|lora-dropout|init-lora|lora-target|"
     "optimizer|learning-rate|lr-scheduler|lr-warmup-steps|adam-beta1|adam-beta2|adam-epsilon|"
     "adam-weight-decay|max-grad-norm|train-batch-size|gradient-accumulation-steps|max-train-steps|"
     "num-train-epochs|timestep-sampling|seed|guidance-scale|caption-dropout-probability|prior-loss-weight|"
     "recompute|reserve|micro-batch-size|checkpointing-steps|validation-steps|"
     "checkpoints-total-limit|save-format|save-precision|resume-from-checkpoint|gpus|dump-step|"
     "sigmoid-scale|discrete-flow-shift|logit-mean|logit-std|mode-scale|prodigy-beta3|ema-decay|"
     "stream-weights"},
    {"dit-train", "precondition-outputs|profile|deterministic|no-metadata",
     "checkpointing-epochs|validation-epochs|lora-init|training-shift|loss-weighting|lr-num-cycles|lr-power|"
     "lr-end|lr-half-period|lr-warmup-ratio|lr-scaling|grad-clip-method|rank-timeout|metadata-title|"
     "metadata-author|metadata-description|metadata-license|metadata-tags|training-comment"},
    {"dit-train|dit-validate", "", "base-model-precision|matmul-precision"},
    {"dit-validate", "watch",
     "targets|output-dir|validation-prompt|validation-resolution|validation-seed|"
     "validation-num-inference-steps|validation-guidance|validation-negative-prompt|lora-scale|dump|"
     "dump-loss|max-validation-images|num-validation-images|validation-prompts|validation-guidance-real|"
     "true-cfg-scale"},
    {"dit-lora", "transformer-only", "to|save-format|save-precision|lora-scale"},
};

enum { MAX_NAME_LENGTH = 64 };

char *option_key(const char *name) {
    char *key = string_copy(name);
    for (char *hyphen = key; (hyphen = strchr(hyphen, '-'));)
        *hyphen = '_';
    return key;
}

static bool same_letter(char a, char b) {
    return (a == '_' ? '-' : a) == (b == '_' ? '-' : b);
}

// The name after the first in "a|b|c", or NULL.
static const char *next_name(const char *names) {
    const char *bar = strchr(names, '|');
    return bar ? bar + 1 : NULL;
}

int name_position(const char *name, const char *names) {
    for (int position = 0; names && name[0]; names = next_name(names), position++) {
        size_t length = strcspn(names, "|"), same = 0;
        while (same < length && same_letter(name[same], names[same]))
            same++;
        if (same == length && !name[same])
            return position;
    }
    return -1;
}

const Binding *options_find(const Options *options, const char *name) {
    for (int64_t i = 0; i < options->count; i++) {
        const Option *option = options->bindings[i].option;
        if (name_position(name, option->name) >= 0 || name_position(name, option->aliases) >= 0)
            return &options->bindings[i];
    }
    return NULL;
}

OptionUse options_use_of(const Options *options, const char *name) {
    const Binding *binding = options_find(options, name);
    if (binding)
        return binding->option->kind == OPTION_FLAG ? USE_SWITCH : USE_VALUE;
    for (int i = 0; i < COUNT_OF(known); i++) {
        if (name_position(name, known[i].with_values) >= 0)
            return USE_VALUE;
        if (name_position(name, known[i].flags) >= 0)
            return USE_SWITCH;
    }
    return USE_UNKNOWN;
}

static int64_t edit_distance(const char *name, const char *other, int other_length) {
    int64_t row[MAX_NAME_LENGTH + 1];
    for (int j = 0; j <= other_length; j++)
        row[j] = j;
    for (; *name; name++) {
        int64_t diagonal = row[0]++;
        for (int j = 1; j <= other_length; j++) {
            int64_t replaced = diagonal + !same_letter(*name, other[j - 1]);
            diagonal = row[j];
            row[j] = min_i64(replaced, min_i64(row[j], row[j - 1]) + 1);
        }
    }
    return row[other_length];
}

typedef struct {
    const char *name;
    int length;
    int64_t distance;
} Nearest;

static bool holds_first_word(const char *other, int other_length, const char *name) {
    return memmem(other, (size_t)other_length, name, strcspn(name, "-_")) != NULL;
}

static void consider(Nearest *nearest, const char *name, const char *names) {
    int64_t typed = (int64_t)strlen(name);
    for (; names && typed <= MAX_NAME_LENGTH; names = next_name(names)) {
        int length = (int)min_i64((int64_t)strcspn(names, "|"), MAX_NAME_LENGTH);
        int64_t distance = edit_distance(name, names, length);
        // A name with words left out (--batch-size) is nearer than its length suggests.
        if (typed >= 4 && distance == length - typed && holds_first_word(names, length, name))
            distance = min_i64(distance, 2);
        if (distance < nearest->distance && distance < typed && distance <= max_i64(2, typed / 3))
            *nearest = (Nearest){names, length, distance};
    }
}

char *nearest_name(const char *name, const char *names) {
    Nearest nearest = {.distance = INT64_MAX};
    consider(&nearest, name, names);
    return nearest.name ? string_format("%.*s", nearest.length, nearest.name) : NULL;
}

// Another trainer's names count only in a file that is recognised as that trainer's. NULL if it is no such
// name.
static char *explain_foreign(const char *name) {
    char *key = option_key(name);
    Peer peer = peer_rule(PEER_NONE, key, false).kind == RULE_NONE ? peer_that_knows(key) : PEER_NONE;
    PeerRule rule = peer_rule(peer, key, false);
    free(key);
    switch (rule.kind) {
    case RULE_RENAMED:
        return string_format("it is %s's name for %s%s", peer_title(peer),
                             strcmp(rule.text, "sources") ? "--" : "dit-bucket's ", rule.text);
    case RULE_REFUSED:
        return string_copy(rule.text);
    case RULE_UNUSED:
        return string_format("it is %s's; %s", peer_title(peer), rule.text);
    case RULE_NOT_NEEDED:
        return string_format("it is %s's, and is not needed here", peer_title(peer));
    case RULE_INTERPRETED:
        return string_format("it is %s's, so give it with that trainer's other options in a --config file",
                             peer_title(peer));
    default:
        return NULL;
    }
}

static bool fail_unknown(const Options *options, const char *name, Origin origin, Error *error) {
    Nearest nearest = {.distance = INT64_MAX};
    consider(&nearest, name, "help|version");
    for (int64_t i = 0; i < options->count; i++) {
        const Option *option = options->bindings[i].option;
        if (!option->positional)
            consider(&nearest, name, option->name);
        consider(&nearest, name, option->aliases);
    }
    if (!strcmp(name, "lr") && options_find(options, "learning-rate"))
        consider(&nearest, "learning-rate", "learning-rate");
    for (int i = 0; origin == ORIGIN_CONFIG && i < COUNT_OF(known); i++) {
        consider(&nearest, name, known[i].flags);
        consider(&nearest, name, known[i].with_values);
    }
    char *theirs = origin == ORIGIN_CONFIG ? peer_names(options->peer) : NULL;
    consider(&nearest, name, theirs);
    char *advice = explain_foreign(name);
    if (!advice)
        advice = nearest.name ? string_format("did you mean --%.*s?", nearest.length, nearest.name)
                              : string_format("see %s --help", options->tool->name);
    error_set(error, STATUS_USAGE, "unknown option --%.100s; %s", name, advice);
    free(advice);
    free(theirs);
    return false;
}

bool options_pass_over(const Options *options, const char *name, Origin origin, bool *takes_value,
                       Error *error) {
    const char *tool = options->tool->name, *owners = NULL;
    for (int i = 0; i < COUNT_OF(known); i++) {
        bool with_value = name_position(name, known[i].with_values) >= 0;
        if (!with_value && name_position(name, known[i].flags) < 0)
            continue;
        *takes_value = with_value;
        if (!known[i].tools)
            return true;
        if (name_position(tool, known[i].tools) >= 0)
            return fail_usage(error, "--%s is not supported by this version of %s; leave it out", name, tool);
        owners = owners ? owners : known[i].tools;
    }
    if (!owners)
        return fail_unknown(options, name, origin, error);
    return origin == ORIGIN_CONFIG || fail_usage(error, "--%s is not an option of %s; give it to %.*s", name,
                                                 tool, (int)strcspn(owners, "|"), owners);
}
