// Answers OneTrainer's config with the nearest commands. They are kept as the file's faults, a line each.
#include "peers/translation.h"

#include <ctype.h>

// So that no line is cut inside its quotes.
enum { MAX_VALUE_BYTES = 200, MAX_CONCEPTS = 20 };

static void say(Translation *t, const char *line) {
    Error error;
    error_set(&error, STATUS_USAGE, "%s", line);
    if (strlen(error.message) < strlen(line))
        error_set(&error, STATUS_USAGE, "  %s ... (its values are too long to show)",
                  translation_format(t, "%.*s", (int)strcspn(line + 2, " "), line + 2));
    options_fault(t->options, &error);
}

// `placeholder` stands for a value that cannot be shown as it is.
static const char *word(Translation *t, const char *text, const char *placeholder) {
    bool is_shown = text && text[0] && strlen(text) <= MAX_VALUE_BYTES;
    for (const char *at = text; is_shown && *at; at++)
        is_shown = (unsigned char)*at >= ' ' && *at != '\x7f';
    return is_shown ? options_keep(t->options, shell_word(text)) : placeholder;
}

static const char *flags_of(Translation *t, const char *tool) {
    AUTO_FREE char *keys = string_copy(json_get_string(peer_section(t->peer, "commands"), tool));
    const char *flags = "";
    for (char *rest = keys; rest;) {
        const char *key = strsep(&rest, " \n"), *value = setting_text(t, key);
        AUTO_FREE char *name = text_replace(key, "_", "-");
        if (value)
            flags = translation_format(t, "%s --%s=%s", flags, name, word(t, value, "VALUE"));
    }
    return flags;
}

// OneTrainer keeps the values of features that are off.
static void settle_values(Translation *t) {
    bool is_full = setting_text(t, "model_type"), is_lokr = setting_is_on(t, "use_lokr");
    if (is_lokr)
        setting_move(t, "lokr_dim", "lora_rank");
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(t->settings, next, key, value) {
        if ((is_full && (strstr(key, "lora") || strstr(key, "dora") || strstr(key, "lokr") ||
                         !strcmp(key, "base_model_precision"))) ||
            (!is_lokr && string_starts_with(key, "lokr")) ||
            (!strcmp(key, "ema_decay") && !setting_is_on(t, "use_ema")))
            json_object_del(t->settings, key);
    }
    double warmup;
    if (text_to_real(setting_chosen(t, "lr_warmup_steps"), &warmup) && warmup <= 1)
        setting_move(t, "lr_warmup_steps", "lr_warmup_ratio");
    else if (setting_text(t, "lr_warmup_steps") && text_to_real(setting_text(t, "lr_warmup_steps"), &warmup))
        setting_rewrite(t, "lr_warmup_steps", "%.0f", warmup);
}

// A new array, from the file or from the one that it names; NULL if there is none.
static json_t *read_concepts(Translation *t) {
    json_t *concepts = json_object_get(t->settings, "concepts");
    const char *name = setting_text(t, "concept_file_name");
    if (json_is_array(concepts) || !name)
        return json_incref(concepts);
    const char *path = options_config_path(t->options, name, PATH_TO_READ);
    return path_is_file(path) && document_load(path, &concepts, &(Error){0}) ? concepts : NULL;
}

static const char *concept_arguments(Translation *t, const json_t *concept, bool is_regularization) {
    const json_t *image = json_object_get(concept, "image"), *text = json_object_get(concept, "text");
    const char *path = json_get_string(concept, "path"),
               *strategy = json_get_string(concept, "balancing_strategy"),
               *balancing = value_text(t, json_object_get(concept, "balancing"));
    double repeats = 1;
    if (balancing && !is_regularization && (!strategy || !strcmp(strategy, "REPEATS")))
        (void)text_to_real(balancing, &repeats);
    bool flips = value_is_on(json_object_get(image, "enable_random_flip")),
         shuffles = value_is_on(json_object_get(text, "enable_tag_shuffling"));
    return translation_format(
        t, "%s%s%s%s%s%s",
        is_regularization        ? "--reg-data-dir="
        : path && path[0] == '-' ? "./"
                                 : "",
        word(t, path, "FOLDER"), repeats >= 1.5 ? translation_format(t, " --repeats=%.0f", repeats) : "",
        flips ? " --random-flip" : "", shuffles ? " --shuffle-caption" : "",
        path && isdigit((unsigned char)path_name(path)[0]) ? " --kohya-folders=never" : "");
}

// Returns how many it gave, with those `earlier`.
static int say_bucket_commands(Translation *t, const json_t *concepts, const char *type, int earlier) {
    size_t i;
    const json_t *concept;
    json_array_foreach(concepts, i, concept) {
        const char *own = json_get_string(concept, "type");
        if (json_is_false(json_object_get(concept, "enabled")) || strcmp(own ? own : "STANDARD", type) != 0)
            continue;
        if (earlier == MAX_CONCEPTS) {
            say(t, "  # and likewise for the other concepts");
            break;
        }
        say(t, translation_format(t, "  dit-bucket %s%s",
                                  concept_arguments(t, concept, strcmp(type, "STANDARD") != 0),
                                  earlier++ ? " --append" : flags_of(t, "dit-bucket")));
    }
    return earlier;
}

void onetrainer_answer(Translation *t) {
    settle_values(t);
    json_auto_t *concepts = read_concepts(t);
    translation_fault(t,
                      "it is a config of %s, which the tools do not run; these commands come nearest, and "
                      "carry over only the settings that they show:",
                      peer_title(t->peer));
    int count = say_bucket_commands(t, concepts, "STANDARD", 0);
    if (!count++)
        say(t, translation_format(t, "  dit-bucket FOLDER%s", flags_of(t, "dit-bucket")));
    if (say_bucket_commands(t, concepts, "PRIOR_PREDICTION", count) > count)
        setting_put_text(t, "reg_target", "base");
    const char *tool;
    const json_t *keys;
    json_object_foreach(peer_section(t->peer, "commands"), tool, keys) {
        if (strcmp(tool, "dit-bucket") != 0)
            say(t, translation_format(t, "  %s%s", tool, flags_of(t, tool)));
    }
    json_object_clear(t->settings);
}
