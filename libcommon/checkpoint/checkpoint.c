#include "checkpoint/checkpoint.h"

#include "adapters/lora_file.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "engine/state_file.h"

#define RECORD_FILE "checkpoint.json"
#define STATE_FILE "state.safetensors"

static const char *const checked_files[] = {STATE_FILE, LORA_FILE_NAME};

// What goes before a tensor's name for this state, or NULL if the state is not saved.
static const char *saved_prefix(const Parameters *p, StateKind kind) {
    static const char *const prefixes[STATE_COUNT] = {[STATE_MOMENT1] = "exp_avg.",
                                                      [STATE_MOMENT2] = "exp_avg_sq.",
                                                      [STATE_PRODIGY_SUM] = "prodigy_s.",
                                                      [STATE_INITIAL] = "initial.",
                                                      [STATE_AVERAGE] = "ema."};
    return kind == p->master ? "param." : p->used[kind] ? prefixes[kind] : NULL;
}

int64_t checkpoint_state_bytes(const Parameters *p) {
    int64_t bytes = p->side_bytes;
    for (StateKind kind = 0; kind < STATE_COUNT; kind++)
        bytes += saved_prefix(p, kind) ? parameters_trained_elements(p) * dtype_bytes(p->types[kind]) : 0;
    return bytes;
}

static bool write_state(const char *folder, const CheckpointContents *c, Error *error) {
    const Parameters *p = runtime_parameters(c->runtime);
    char *path = path_join(folder, STATE_FILE);
    TensorWriter *writer = tensor_writer_new(path);
    for (StateKind kind = 0; kind < STATE_COUNT; kind++)
        if (saved_prefix(p, kind))
            state_declare(p, saved_prefix(p, kind), p->types[kind], writer);
    side_states_declare(p, writer);
    bool ok = true;
    for (StateKind kind = 0; ok && kind < STATE_COUNT; kind++)
        ok = !saved_prefix(p, kind) || state_append(c->runtime, kind, writer, error);
    ok = ok && side_states_append(c->runtime, writer, error) && tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    free(path);
    return ok;
}

static bool checksum(const char *folder, const char *name, HashText *text, Error *error) {
    char *path = path_join(folder, name);
    Hash hash = {0};
    bool ok = hash_file(path, &hash, error);
    *text = hash_hex(hash);
    free(path);
    return ok;
}

static bool write_record(const char *folder, const CheckpointContents *c, Error *error) {
    json_t *checksums = json_object();
    json_t *record = json_pack("{s:s, s:i, s:I, s:I, s:I, s:O, s:o}", "format", "dit-checkpoint", "version",
                               CHECKPOINT_FORMAT_VERSION, "step", (json_int_t)c->at.step, "samples",
                               (json_int_t)c->at.samples, "updates", (json_int_t)c->at.updates, "settings",
                               c->settings, "checksums", checksums);
    bool ok = true;
    for (int i = 0; ok && i < COUNT_OF(checked_files); i++) {
        HashText text;
        ok = checksum(folder, checked_files[i], &text, error);
        json_object_set_new(checksums, checked_files[i], json_string(text.text));
    }
    char *path = path_join(folder, RECORD_FILE);
    ok = ok && json_save(path, record, error);
    json_decref(record);
    free(path);
    return ok;
}

// Through a hidden name, so that a kill leaves no half of it under its own.
static bool discard(const char *run_folder, const char *path, Error *error) {
    char *partial = run_partial_path(run_folder);
    bool ok = path_rename(path, partial, error) && path_remove_tree(partial, error);
    free(partial);
    return ok;
}

bool checkpoint_save(const char *run_folder, const CheckpointContents *c, Error *error) {
    char *path = run_checkpoint_path(run_folder, c->at.step), *aside = run_partial_path(run_folder);
    char *adapter = path_join(aside, LORA_FILE_NAME);
    // One that is already there is damaged, or the run would have resumed from it.
    bool ok = (!path_exists(path) || discard(run_folder, path, error)) && directory_create(aside, error) &&
              write_state(aside, c, error) && file_copy(c->adapter, adapter, error) &&
              write_record(aside, c, error) && path_rename(aside, path, error);
    if (!ok) {
        Error ignored;
        path_remove_tree(aside, &ignored);
    }
    free(adapter);
    free(aside);
    free(path);
    return ok;
}

bool checkpoint_prune(const char *run_folder, int64_t step, int64_t keep, Error *error) {
    SavedList list = run_list_checkpoints(run_folder);
    bool ok = true;
    for (int64_t i = 0; ok && i < list.count; i++)
        if (list.items[i].step <= step && keep-- <= 0)
            ok = discard(run_folder, list.items[i].path, error);
    saved_list_release(&list);
    return ok;
}

static bool read_record(Checkpoint *c, Error *error) {
    const JsonFile *record = &c->record;
    int64_t version;
    if (!json_file_int(record, "version", JSON_REQUIRED, 1, INT32_MAX, &version, error))
        return false;
    if (version > CHECKPOINT_FORMAT_VERSION)
        return fail_usage(error, "%s has format version %lld, and this dit reads up to %d; use a newer dit",
                          c->path, (long long)version, CHECKPOINT_FORMAT_VERSION);
    c->settings = json_object_get(record->root, "settings");
    return json_file_int(record, "step", JSON_REQUIRED, 0, INT64_MAX / 2, &c->at.step, error) &&
           json_file_int(record, "samples", JSON_REQUIRED, 0, INT64_MAX / 2, &c->at.samples, error) &&
           json_file_int(record, "updates", JSON_REQUIRED, 0, c->at.step, &c->at.updates, error);
}

static bool verify(const Checkpoint *c, Error *error) {
    for (int i = 0; i < COUNT_OF(checked_files); i++) {
        const char *expected = json_string_value(
            json_object_get(json_object_get(c->record.root, "checksums"), checked_files[i]));
        HashText found;
        if (!checksum(c->path, checked_files[i], &found, error))
            return false;
        if (!expected || strcmp(expected, found.text) != 0)
            return fail(error, "%s/%s does not match its checksum; use an earlier checkpoint", c->path,
                        checked_files[i]);
    }
    return true;
}

bool checkpoint_open(const char *path, Checkpoint *c, Error *error) {
    *c = (Checkpoint){.path = string_format("%s", path)};
    char *record = path_join(path, RECORD_FILE), *state = path_join(path, STATE_FILE);
    bool ok = json_file_load(record, &c->record, error) && read_record(c, error) && verify(c, error) &&
              tensor_files_open(state, &c->state, error);
    free(record);
    free(state);
    return ok;
}

void checkpoint_close(Checkpoint *c) {
    tensor_files_close(c->state);
    json_file_close(&c->record);
    free(c->path);
    *c = (Checkpoint){0};
}

bool checkpoint_restore(const Checkpoint *c, Runtime *runtime, Error *error) {
    const Parameters *p = runtime_parameters(runtime);
    for (StateKind kind = 0; kind < STATE_COUNT; kind++)
        if (saved_prefix(p, kind) && !state_load(runtime, kind, c->state, saved_prefix(p, kind), error))
            return false;
    return side_states_load(runtime, c->state, error);
}
