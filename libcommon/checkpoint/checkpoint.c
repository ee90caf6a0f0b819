#include "checkpoint/checkpoint.h"

#include "adapters/lora_file.h"
#include "adapters/lora_tensors.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"

#define RECORD_FILE "checkpoint.json"
#define STATE_FILE "state.safetensors"

static const char *const checked_files[] = {STATE_FILE, LORA_FILE_NAME};
static const char *const prefixes[] = {"param.", "exp_avg.",
                                       "exp_avg_sq."}; // of the master, then the moments

static StateKind stored_state(int index, StateKind master) {
    return (StateKind[]){master, STATE_MOMENT1, STATE_MOMENT2}[index];
}

int64_t checkpoint_state_bytes(const Lora *lora) {
    return COUNT_OF(prefixes) * lora_element_count(lora) * (int64_t)sizeof(float);
}

static bool write_state(const char *folder, const CheckpointContents *c, Error *error) {
    char *path = path_join(folder, STATE_FILE);
    TensorWriter *writer = tensor_writer_new(path);
    for (int i = 0; i < COUNT_OF(prefixes); i++)
        lora_tensors_declare(c->lora, prefixes[i], DTYPE_F32, writer);
    bool ok = true;
    for (int i = 0; ok && i < COUNT_OF(prefixes); i++)
        ok = lora_tensors_append(c->lora, c->runtime, stored_state(i, c->master), 1, writer, error);
    ok = ok && tensor_writer_commit(writer, error);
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

bool checkpoint_restore(const Checkpoint *c, const Lora *lora, Runtime *runtime, StateKind master,
                        Error *error) {
    for (int i = 0; i < COUNT_OF(prefixes); i++)
        if (!lora_tensors_load(lora, runtime, stored_state(i, master), c->state, prefixes[i], error))
            return false;
    return master == STATE_WORKING ||
           lora_tensors_load(lora, runtime, STATE_WORKING, c->state, prefixes[0], error);
}
