#include "validate/prompts.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "cache-format/keys.h"
#include "dataset/prompts.h"
#include "model_files/provenance.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

// Its results are not ours, so its standard output is dropped.
static bool run_and_wait(char **arguments, Error *error) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    int problem = posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ), status = 0;
    posix_spawn_file_actions_destroy(&actions);
    if (problem)
        return fail(error, "cannot run %s: %s; install it beside dit-validate", arguments[0],
                    strerror(problem));
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    if (WIFEXITED(status) && WEXITSTATUS(status) == STATUS_TRY_AGAIN)
        return fail_try_again(error, "dit-text-encode could not encode the new prompt now; try again");
    return status == 0 ||
           fail(error, "dit-text-encode could not encode the new prompt; mend what it reports above");
}

static bool remembers_its_encoders(Cache *cache) {
    ModelOptions remembered = {0};
    model_options_recall(&remembered, cache_settings(cache));
    ModelSource *source = NULL;
    Error absent;
    bool is_here = model_source_open(&remembered, &source, &absent);
    for (PartKind part = PART_FIRST_TEXT; is_here && part < PART_TOKENIZER; part++) {
        const char *encoder = model_source_component(source, part);
        is_here = !encoder || model_source_tensors_if_any(source, encoder);
    }
    model_source_close(source);
    return is_here && provenance_check(cache, &(ModelOptions){0}, &absent);
}

// --model may name another transformer, which has no encoders or other ones; so it counts only where the
// cache's model has moved. Parts that the cache remembers as separate stay so.
static ModelOptions choose_encoders(const ValidateOptions *o, Cache *cache) {
    ModelOptions chosen = o->model;
    chosen.model = NULL;
    model_options_recall(&chosen, cache_settings(cache));
    if (o->model.model && !remembers_its_encoders(cache))
        chosen.model = o->model.model;
    return chosen;
}

static bool is_typed_prompt(const ValidateOptions *o, const char *text) {
    for (int64_t i = 0; i < o->prompts.count; i++)
        if (!strcmp(o->prompts.items[i], text))
            return true;
    return false;
}

// In a process of its own, whose memory is gone before ours is planned. The cache keeps its model, length and
// precision, because others would make a running trainer's records stale.
static bool encode(const ValidateOptions *o, Cache *cache, const StringList *texts, Error *error) {
    ModelOptions model = choose_encoders(o, cache);
    const char *flags[][2] = {{"cache", o->common.cache}, {"device", o->runtime.device},
                              {"model", model.model},     {"model-variant", model.variant},
                              {"keep-model", "true"},     {"quiet", o->common.quiet ? "true" : NULL}};
    AUTO_FREE char **arguments = NULL, *directory = executable_directory();
    int count = 0;
    APPEND(arguments, count, path_join(directory ? directory : "", "dit-text-encode"));
    for (int i = 0; i < COUNT_OF(flags); i++)
        if (flags[i][1])
            APPEND(arguments, count, string_format("--%s=%s", flags[i][0], flags[i][1]));
    for (PartKind part = PART_FIRST_TEXT; part < PART_COUNT; part++)
        if (model.parts[part])
            APPEND(arguments, count, string_format("%s=%s", model_parts[part].flag, model.parts[part]));
    if (o->runtime.memory_budget)
        APPEND(arguments, count,
               string_format("--memory-budget=%lldK", (long long)(o->runtime.memory_budget / KIB)));
    if (o->runtime.threads)
        APPEND(arguments, count, string_format("--threads=%lld", (long long)o->runtime.threads));
    bool appends = false;
    for (int64_t i = 0; i < texts->count; i++) {
        bool is_typed = is_typed_prompt(o, texts->items[i]);
        appends |= is_typed;
        APPEND(arguments, count,
               string_format("--%s=%s", is_typed ? "validation-prompt" : "extra-text", texts->items[i]));
    }
    if (appends)
        APPEND(arguments, count, string_copy("--append"));
    APPEND(arguments, count, NULL);
    bool ok = run_and_wait(arguments, error);
    for (int i = 0; i < count; i++)
        free(arguments[i]);
    return ok;
}

bool require_encoded(const ValidateOptions *o, Cache *cache, const StringList *texts, Error *error) {
    StringList missing = {0};
    json_auto_t *seen = json_object();
    bool ok = true;
    for (int64_t i = 0; ok && i < texts->count; i++) {
        Hash key = cache_text_key(cache, texts->items[i]);
        bool present = json_object_get(seen, hash_hex(key).text);
        json_object_set_new(seen, hash_hex(key).text, json_true());
        ok = present || cache_contains(cache, CACHE_TEXTS, &key, 1, &present, error);
        if (!present)
            APPEND(missing.items, missing.count, texts->items[i]);
    }
    ok = ok && (!missing.count || encode(o, cache, &missing, error));
    free(missing.items);
    return ok;
}

void warn_of_other_encoders(const ValidateOptions *o, Cache *cache) {
    ModelOptions given = o->model;
    given.parts[PART_VAE] = NULL; // any VAE of the right sizes may decode
    Error differs;
    if (!provenance_check(cache, &given, &differs))
        log_warning("the cache's records are used as they are: %s", differs.message);
}

bool read_own_prompts(ValidateOptions *o, const Options *parsed, Error *error) {
    // A config's file gives way to typed prompts, and need not be on a machine that was given only the cache.
    bool is_shared = o->prompts_file && !options_typed(parsed, "validation-prompts");
    bool is_absent = is_shared && !path_exists(o->prompts_file);
    const char *path =
        is_absent || (is_shared && options_typed(parsed, "validation-prompt")) ? NULL : o->prompts_file;
    o->own_prompts = o->prompts.count || path ? json_array() : NULL;
    o->prompt_warnings = json_array();
    if (is_absent && !o->own_prompts)
        json_array_append_new(
            o->prompt_warnings,
            json_string(
                "the config's validation_prompts file does not exist, so the cache's prompts are rendered"));
    return prompts_read(&o->prompts, path, o->own_prompts, o->prompt_warnings, error);
}
