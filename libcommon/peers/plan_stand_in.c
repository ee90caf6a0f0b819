// Lets --plan work on a config whose files are not on this machine yet.
#include "model_files/hub.h"
#include "model_files/unsupported.h"
#include "models/builtin.h"
#include "peers/translation.h"

static bool is_present(Translation *t, const char *name) {
    const char *path = options_config_path(t->options, name, PATH_MAY_BE_NAME);
    json_auto_t *builtin = builtin_model_by_name(name);
    AUTO_FREE char *snapshot = hub_is_id(path) ? hub_find_snapshot(path) : NULL;
    return builtin || snapshot || path_exists(path) || name_position(name, "none|latest") >= 0;
}

// NULL if nothing tells which model the file is for.
static const char *builtin_name(Translation *t, const char *model) {
    json_auto_t *published = builtin_model_by_hub_id(model);
    AUTO_FREE char *unsupported = published ? NULL : unsupported_by_hub_id(model);
    const char *variant = setting_chosen(t, "model_variant");
    json_auto_t *named = builtin_model_by_name(variant);
    if (named || published)
        return named ? variant : translation_format(t, "%s", json_get_string(published, "name"));
    for (int i = 0; !unsupported && t->is_family_known && families[i]; i++)
        if (!strcmp(families[i]->name, t->family))
            return family_text(t, "builtin", families[i]->variants->name);
    return NULL;
}

static void replace_model(Translation *t, bool has_cache) {
    const char *model = setting_chosen(t, "model");
    if (options_typed(t->options, "model") || (model[0] ? is_present(t, model) : has_cache))
        return;
    const char *builtin = builtin_name(t, model);
    if (!builtin)
        return;
    translation_warn(t, "model", "the model%s%.200s is not on this machine, so the plan is for %s",
                     model[0] ? " " : "", model, builtin);
    json_object_del(t->defaults, "model");
    setting_rewrite(t, "model", "%s", builtin);
}

static void drop_absent_files(Translation *t) {
    for (const Binding *b = t->options->bindings; b < t->options->bindings + t->options->count; b++) {
        const char *key = options_keep(t->options, option_key(b->option->name)),
                   *path = setting_chosen(t, key);
        bool is_path = b->option->kind == OPTION_PATH || b->option->kind == OPTION_MODEL;
        bool has_drive = path[0] && path[1] == ':';
        if (!is_path || !path[0] || !strcmp(key, "model") || options_typed(t->options, key) ||
            is_present(t, path) || (b->option->is_output && !has_drive))
            continue;
        translation_warn(t, key, "%s %.200s is not on this machine, so the plan is made without it", key,
                         path);
        json_object_del(t->settings, key);
        json_object_del(t->defaults, key);
    }
}

// Without a cache, nothing else passes on the sizes and the batch that a dataset description has.
static void take_sizes(Translation *t) {
    const char *path = options_config_path(t->options, setting_chosen(t, "sources"), PATH_TO_READ);
    Error error = {0};
    json_auto_t *sizes = t->options->tool->toolchain->described_sizes &&
                                 document_format(path) != DOCUMENT_NONE && path_is_file(path)
                             ? t->options->tool->toolchain->described_sizes(path, &error)
                             : json_object();
    if (!sizes)
        options_fault(t->options, &error);
    if (!setting_text(t, "reference_resolution") && options_find(t->options, "reference-resolution"))
        json_object_set(t->settings, "reference_resolution", json_object_get(sizes, "reference-resolution"));
    if (!setting_text(t, "train_batch_size"))
        json_object_set(t->settings, "train_batch_size", json_object_get(sizes, "train-batch-size"));
    if (json_array_size(json_object_get(sizes, "resolution"))) {
        json_object_set(t->settings, "resolution", json_object_get(sizes, "resolution"));
    } else if (!setting_chosen(t, "resolution")[0]) {
        translation_warn(t, "resolution",
                         "it gives no resolution that can be read here, so the plan is for 1024");
        setting_put_text(t, "resolution", "1024");
    }
}

// The file's GPU may be on the machine that is to train.
static void replace_device(Translation *t) {
    const char *device = setting_text(t, "device");
    if (!device || !string_starts_with(device, "cuda") || !translation_decides(t, "device") ||
        setting_chosen(t, "gpu")[0])
        return;
    options_remark(
        t->options, REMARK_NOTE,
        string_format("%s: in place of device %.40s, the plan is for the first GPU here, or else the CPU; "
                      "--gpu NAME plans for any card",
                      t->file->path, device));
    setting_take(t, "device");
}

void stand_in_for_plan(Translation *t) {
    if (!value_is_on(json_object_get(t->typed, "plan")))
        return;
    const char *cache = setting_chosen(t, "cache");
    bool has_cache = path_exists(!cache[0] ? "cache"
                                 : options_typed(t->options, "cache")
                                     ? cache
                                     : options_config_path(t->options, cache, PATH_TO_WRITE));
    replace_model(t, has_cache);
    replace_device(t);
    if (t->peer == PEER_NONE)
        return;
    drop_absent_files(t);
    if (!has_cache)
        take_sizes(t);
}
