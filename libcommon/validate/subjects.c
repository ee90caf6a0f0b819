#include "validate/subjects.h"

#include "adapters/lora_file.h"
#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/model_folder.h"
#include "checkpoint/run_folder.h"

static void add(SubjectList *list, Subject subject, const char *folder, const char *name) {
    subject.validation = path_join(folder, "validation");
    subject.pictures = path_join(subject.validation, name);
    APPEND(list->items, list->count, subject);
}

static char *copy(const char *text) {
    return text ? string_format("%s", text) : NULL;
}

static void add_step(SubjectList *list, const char *run, const char *adapter, const char *model,
                     int64_t step) {
    char *name = string_format("step-%lld", (long long)step);
    add(list, (Subject){copy(adapter), copy(model), step, .run = copy(run)}, run, name);
    free(name);
}

static bool is_run(const char *folder) {
    return directory_has(folder, RUN_RECORD_FILE);
}

// A file that a run wrote belongs to that run: both its kinds lie two levels below the run's folder.
static void add_file(SubjectList *list, const char *path, const char *output_dir) {
    char *absolute = path_absolute(path), *parent = path_directory(absolute), *run = path_directory(parent);
    const char *name = path_name(absolute), *parent_name = path_name(parent);
    int64_t step = strcmp(parent_name, RUN_ADAPTERS_FOLDER) == 0 ? adapter_name_step(name)
                                                                 : checkpoint_name_step(parent_name);
    if (step >= 0 && is_run(run)) {
        add_step(list, run, path, NULL, step);
    } else {
        const char *dot = strrchr(name, '.');
        char *stem = string_format(
            "%.*s", (int)(dot && dot > name + strspn(name, ".") ? (size_t)(dot - name) : strlen(name)), name);
        add(list, (Subject){copy(path), .step = -1}, output_dir, stem);
        free(stem);
    }
    free(absolute);
    free(parent);
    free(run);
}

static bool is_transformer(const char *folder) {
    return directory_has(folder, MODEL_WEIGHTS_FILE) ||
           directory_has(folder, MODEL_WEIGHTS_FILE ".index.json");
}

// `folder` is a transformer's, or holds transformer/.
static void add_model(SubjectList *list, const char *folder, const char *output_dir) {
    char *absolute = path_absolute(folder);
    char *checkpoint = is_transformer(folder) ? path_directory(absolute) : copy(absolute);
    char *run = path_directory(checkpoint);
    int64_t step = checkpoint_name_step(path_name(checkpoint));
    if (step >= 0 && is_run(run))
        add_step(list, run, NULL, folder, step);
    else
        add(list, (Subject){.model = copy(folder), .step = -1}, output_dir, path_name(absolute));
    free(absolute);
    free(checkpoint);
    free(run);
}

// Any other name may be that of a run which has not started.
static bool names_saved_step(const char *path) {
    char *absolute = path_absolute(path);
    bool names = path_has_suffix(absolute, ".safetensors") || checkpoint_name_step(path_name(absolute)) >= 0;
    free(absolute);
    return names;
}

static void add_run(SubjectList *list, const char *run) {
    SavedList adapters = run_list_adapters(run), checkpoints = run_list_checkpoints(run);
    for (int64_t i = 0; i < adapters.count; i++)
        add_step(list, run, adapters.items[i].path, NULL, adapters.items[i].step);
    for (int64_t i = 0; i < checkpoints.count; i++)
        if (directory_has(checkpoints.items[i].path, RUN_MODEL_FOLDER))
            add_step(list, run, NULL, checkpoints.items[i].path, checkpoints.items[i].step);
    add_step(list, run, NULL, NULL, 0);
    saved_list_release(&adapters);
    saved_list_release(&checkpoints);
}

static bool add_target(SubjectList *list, const char *target, const char *output_dir, Error *error) {
    if (is_run(target)) {
        add_run(list, target);
    } else if (directory_has(target, LORA_FILE_NAME)) {
        char *path = path_join(target, LORA_FILE_NAME);
        add_file(list, path, output_dir);
        free(path);
    } else if (directory_has(target, RUN_MODEL_FOLDER) || is_transformer(target)) {
        add_model(list, target, output_dir);
    } else if (path_is_file(target)) {
        add_file(list, target, output_dir);
    } else if (names_saved_step(target)) {
        return fail(error, "there is no adapter at %s; give a run's folder, a checkpoint or an adapter file",
                    target);
    }
    return true;
}

bool subjects_find(const ValidateOptions *o, SubjectList *list, Error *error) {
    *list = (SubjectList){0};
    for (int64_t i = 0; i < o->targets.count; i++)
        if (!add_target(list, o->targets.items[i], o->output_dir, error))
            return false;
    return o->targets.count || add_target(list, o->output_dir, o->output_dir, error);
}

void subjects_release(SubjectList *list) {
    for (int64_t i = 0; i < list->count; i++) {
        free(list->items[i].adapter);
        free(list->items[i].model);
        free(list->items[i].run);
        free(list->items[i].validation);
        free(list->items[i].pictures);
    }
    free(list->items);
    *list = (SubjectList){0};
}
