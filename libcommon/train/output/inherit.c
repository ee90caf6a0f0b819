#include "train/output/inherit.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "ranks/ranks.h"
#include "train/output/settings.h"

#define NOT_KEPT "output-dir|resume-from-checkpoint"
#define ADAPTER_PATHS "init-lora|assistant-lora"
#define ALSO_KEPT "cache|mixed-precision|deterministic"

static bool is_inheritable(const char *key) {
    const Option *const tables[] = {run_options, recipe_options, metadata_options, model_options};
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Option *option = tables[i]; option->name; option++)
            if (name_position(key, option->name) >= 0)
                return name_position(key, NOT_KEPT) < 0;
    return name_position(key, ALSO_KEPT) >= 0;
}

json_t *inheritable_options(const Options *parsed) {
    json_t *options = options_to_json(parsed), *value;
    const char *key;
    void *next;
    json_object_foreach_safe(options, next, key, value) {
        if (!is_inheritable(key) || !options_given(parsed, key))
            json_object_del(options, key);
    }
    return options;
}

static void update_option(json_t *stored, const json_t *now, const char *name, bool drops_absent) {
    AUTO_FREE char *key = option_key(name);
    if (json_object_get(now, key))
        json_object_set(stored, key, json_object_get(now, key));
    else if (drops_absent)
        json_object_del(stored, key);
}

bool inheritable_record_format(const json_t *now, const Manifest *manifest, Error *error) {
    static const char *const names[] = {"save-format", "save-precision", "output-name", "model-variant"};
    json_auto_t *record = json_load_kept(manifest->folder, RUN_RECORD_FILE);
    json_t *stored = json_object_get(record, "options");
    json_auto_t *before = json_deep_copy(stored);
    for (int i = 0; i < COUNT_OF(names); i++)
        update_option(stored, now, names[i], manifest->has_changed_a_file);
    for (const Option *option = metadata_options; option->name; option++)
        update_option(stored, now, option->name, manifest->has_changed_a_file);
    return !stored || json_equal(stored, before) ||
           run_save_json(manifest->folder, RUN_RECORD_FILE, record, error);
}

static bool is_path(const char *key) {
    for (PartKind part = 0; part < PART_COUNT; part++)
        if (name_position(key, model_parts[part].flag + strlen("--")) >= 0)
            return true;
    return name_position(key, "cache|" ADAPTER_PATHS) >= 0;
}

static void copy_options(json_t *to, const json_t *from, bool paths) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)from, key, value) {
        if (is_inheritable(key) && is_path(key) == paths)
            json_object_set(to, key, value);
    }
}

json_t *inheritable_without_paths(const json_t *inheritable) {
    json_t *options = json_object();
    copy_options(options, inheritable, false);
    return options;
}

// Copies the recipe's resolved values: those in `names`, or all if that is NULL.
static void copy_settings(json_t *to, const json_t *settings, const char *names) {
    for (const Option *option = recipe_options; option->name; option++) {
        AUTO_FREE char *key = option_key(option->name);
        json_t *value = settings_flag(settings, option->name);
        if (value && (!names || name_position(key, names) >= 0))
            json_object_set(to, key, value);
    }
}

// The first release did not record which options were given, so its runs hand on every resolved value.
static json_t *resolved_options(const TrainOptions *o, const char *run, const json_t *settings) {
    json_t *options = json_object();
    json_auto_t *config = json_load_kept(run, RUN_CONFIG_FILE);
    const char *precision = json_get_string(settings, "--mixed-precision");
    if (precision && strcmp(precision, "bf16") != 0) // which stands for auto too
        json_object_set_new(options, "mixed_precision", json_string(precision));
    if (folder_is_run(run)) {
        copy_options(options, config, false);
        copy_options(options, config, true);
    }
    copy_settings(options, settings, NULL);
    // Its rate is scaled already, and its cache may be the default one of a project that has been copied.
    if (o->recipe.scaling != LR_SCALING_NONE && options_given(o->parsed, "lr-scaling"))
        json_object_del(options, "learning_rate");
    const char *cache = json_get_string(options, "cache");
    if (cache && strcmp(path_name(cache), path_name(o->common.cache)) == 0 && path_exists(o->common.cache))
        json_object_del(options, "cache");
    return options;
}

// A checkpoint holds all that the starting adapter gave, so that file need not last.
static void drop_lost_init_lora(json_t *options, const json_t *settings) {
    const char *path = json_get_string(options, "init_lora");
    const char *hash = json_get_string(settings, SETTING_INIT_LORA);
    if (!hash || strcmp(hash, "none") == 0 || (path && path_exists(path)))
        return;
    json_object_del(options, "init_lora");
    copy_settings(options, settings, "lora-rank|lora-target|use-dora");
}

// As JSON text. The run's own record is the later one, unless a checkpoint is named.
static char *options_of_run(const TrainOptions *o) {
    bool is_named = strcmp(o->resume, "latest") != 0;
    AUTO_SAVED SavedList list = run_list_checkpoints(o->output_dir);
    AUTO_FREE char *named = path_absolute(o->resume), *above = path_directory(named);
    const char *run = is_named ? above : o->output_dir;
    const char *checkpoint = is_named ? named : list.count ? list.items[0].path : NULL;
    json_auto_t *run_record = json_load_kept(run, RUN_RECORD_FILE);
    json_auto_t *saved = checkpoint ? json_load_kept(checkpoint, CHECKPOINT_RECORD_FILE) : NULL;
    const json_t *record = is_named || !json_object_get(run_record, "settings") ? saved : run_record;
    const json_t *settings = json_object_get(record, "settings"), *given = json_object_get(record, "options");
    json_auto_t *options = given ? inheritable_without_paths(given) : resolved_options(o, run, settings);
    copy_options(options, json_object_get(run_record, "options"), true);
    if (checkpoint)
        drop_lost_init_lora(options, settings);
    return json_to_text(options, false);
}

// A cache or model that is not on this host is found as if it had never been given.
static void drop_absent_paths(json_t *options) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(options, next, key, value) {
        const char *path = json_string_value(value);
        if (is_path(key) && name_position(key, ADAPTER_PATHS) < 0 && path && path[0] == '/' &&
            !path_exists(path))
            json_object_del(options, key);
    }
}

bool inherit_run_options(const TrainOptions *o, Options *parsed, Error *error) {
    AUTO_FREE char *text =
        ranks_is_first() && o->resume && strcmp(o->resume, "none") != 0 ? options_of_run(o) : NULL;
    bool ok = ranks_broadcast_text(&text, error);
    json_auto_t *options = ok && text ? json_loads(text, 0, NULL) : NULL;
    drop_absent_paths(options);
    if (json_object_size(options)) {
        log_note("options that are not given come from the run that is resumed");
        ok = options_inherit(parsed, options, error) || fail_within(error, "the options of the resumed run");
    }
    return ok;
}
