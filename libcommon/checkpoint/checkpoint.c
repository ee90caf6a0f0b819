#include "checkpoint/checkpoint.h"

#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "engine/state_file.h"

#include <dirent.h>
#include <errno.h>

#define PARAMETER_PREFIX "param."
#define AVERAGE_PREFIX "ema."
#define POSITION_CHECKSUM "position_checksum"
#define SKIPPED_IN_A_ROW "skipped_in_a_row"

// What goes before a tensor's name for this state, or NULL if the state is not saved.
static const char *saved_prefix(const Parameters *p, StateKind kind) {
    static const char *const prefixes[STATE_COUNT] = {[STATE_MOMENT1] = "exp_avg.",
                                                      [STATE_MOMENT2] = "exp_avg_sq.",
                                                      [STATE_PRODIGY_SUM] = "prodigy_s.",
                                                      [STATE_INITIAL] = "initial.",
                                                      [STATE_EMA] = AVERAGE_PREFIX};
    return kind == p->master ? PARAMETER_PREFIX : p->used[kind] ? prefixes[kind] : NULL;
}

int64_t checkpoint_state_bytes(const Parameters *p) {
    int64_t bytes = p->aux_bytes;
    for (StateKind kind = 0; kind < STATE_COUNT; kind++)
        bytes += saved_prefix(p, kind) ? parameters_trained_elements(p) * dtype_bytes(p->types[kind]) : 0;
    return bytes;
}

bool checkpoint_write_state(const char *folder, const CheckpointContents *c, json_t *checksums,
                            Error *error) {
    const Parameters *p = runtime_parameters(c->runtime);
    StateKind in_result = c->weights_file ? p->master : STATE_COUNT;
    AUTO_FREE char *path = path_join(folder, CHECKPOINT_STATE_FILE);
    TensorWriter *writer = tensor_writer_new(path);
    Hash hash = {0};
    tensor_writer_checksum(writer, &hash);
    for (StateKind kind = 0; kind < STATE_COUNT; kind++)
        if (saved_prefix(p, kind) && kind != in_result)
            state_declare(p, saved_prefix(p, kind), p->types[kind], writer);
    aux_states_declare(p, writer);
    bool ok = true;
    for (StateKind kind = 0; ok && kind < STATE_COUNT; kind++)
        ok = !saved_prefix(p, kind) || kind == in_result || state_append(c->runtime, kind, writer, error);
    ok = ok && aux_states_append(c->runtime, writer, error) && tensor_writer_commit(writer, error);
    json_object_set_new(checksums, CHECKPOINT_STATE_FILE, json_string(hash_hex(hash).text));
    tensor_writer_close(writer);
    return ok && run_images_save(c->images, folder, error);
}

// Adds the checksum of each file under folder/inner that has none yet.
static bool add_checksums(json_t *checksums, const char *folder, const char *inner, Error *error) {
    AUTO_FREE char *path = path_join(folder, inner);
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, alphasort);
    bool ok = count >= 0 || fail(error, "cannot list %s: %s", path, strerror(errno));
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *name = path_join(inner, entries[i]->d_name), *child = path_join(folder, name);
        HashText text;
        if (ok && entries[i]->d_name[0] != '.' && !json_object_get(checksums, name))
            ok = path_is_directory(child)
                     ? add_checksums(checksums, folder, name, error)
                     : run_file_checksum(folder, name, &text, error) &&
                           json_object_set_new(checksums, name, json_string(text.text)) == 0;
        free(entries[i]);
    }
    return ok;
}

// A changed digit would still be valid JSON, and the run would go on from the wrong place.
static HashText position_checksum(RunPosition at) {
    Hasher *hasher = hasher_new();
    hasher_add_int(hasher, at.step);
    hasher_add_int(hasher, at.samples);
    hasher_add_int(hasher, at.updates);
    return hash_hex(hasher_finish(hasher));
}

bool checkpoint_write_record(const char *folder, const CheckpointContents *c, json_t *checksums,
                             Error *error) {
    json_auto_t *record = json_pack(
        "{s:s, s:i, s:I, s:I, s:I, s:O, s:O, s:s, s:O}", "format", CHECKPOINT_FORMAT, "version",
        CHECKPOINT_FORMAT_VERSION, "step", (json_int_t)c->at.step, "samples", (json_int_t)c->at.samples,
        "updates", (json_int_t)c->at.updates, "settings", c->settings, "checksums", checksums,
        POSITION_CHECKSUM, position_checksum(c->at).text, "options", c->options);
    if (c->at.skipped_in_a_row)
        json_object_set_new(record, SKIPPED_IN_A_ROW, json_integer(c->at.skipped_in_a_row));
    if (c->weights_file)
        json_object_set_new(record, "weights", json_string(c->weights_file));
    return add_checksums(checksums, folder, "", error) &&
           run_save_json(folder, CHECKPOINT_RECORD_FILE, record, error);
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
           json_file_int(record, "updates", JSON_REQUIRED, 0, c->at.step, &c->at.updates, error) &&
           json_file_int(record, SKIPPED_IN_A_ROW, JSON_OPTIONAL, 0, c->at.step, &c->at.skipped_in_a_row,
                         error);
}

static bool verify(const Checkpoint *c, const char *weights, Error *error) {
    json_t *checksums = json_object_get(c->record.root, "checksums");
    const char *position = json_get_string(c->record.root, POSITION_CHECKSUM);
    if (!position)
        return fail(error, "%s has no " POSITION_CHECKSUM, c->record.path);
    if (strcmp(position, position_checksum(c->at).text) != 0)
        return fail(error, "%s does not match its checksum", c->record.path);
    if (!json_is_object(c->settings))
        return fail(error, "%s has no settings", c->record.path);
    const char *const needed[] = {CHECKPOINT_STATE_FILE, weights};
    for (int i = 0; i < COUNT_OF(needed); i++)
        if (needed[i] && !json_object_get(checksums, needed[i]))
            return fail(error, "%s has no checksum for %s", c->record.path, needed[i]);
    const char *name;
    const json_t *expected;
    json_object_foreach(checksums, name, expected) {
        bool is_inside = name[0] != '/' && !strstr(name, "..");
        if (is_inside && !directory_has(c->path, name))
            return fail(error, "%s/%s is missing; put it back", c->path, name);
        HashText found;
        if (!is_inside || !json_is_string(expected) || !run_file_checksum(c->path, name, &found, error) ||
            strcmp(json_string_value(expected), found.text) != 0)
            return fail(error, "%s/%s does not match its checksum", c->path, name);
    }
    return true;
}

static bool open_tensors(const Checkpoint *c, const char *name, TensorFiles **files, Error *error) {
    AUTO_FREE char *path = path_join(c->path, name);
    return tensor_files_open(path, files, error);
}

bool checkpoint_open(const char *path, Checkpoint *c, Error *error) {
    *c = (Checkpoint){.path = string_copy(path)};
    AUTO_FREE char *record = path_join(path, CHECKPOINT_RECORD_FILE);
    const char *weights = NULL;
    return json_file_load(record, &c->record, error) && read_record(c, error) &&
           json_file_string(&c->record, "weights", JSON_OPTIONAL, &weights, error) &&
           verify(c, weights, error) && open_tensors(c, CHECKPOINT_STATE_FILE, &c->state, error) &&
           (!weights || open_tensors(c, weights, &c->weights, error));
}

void checkpoint_close(Checkpoint *c) {
    tensor_files_close(c->state);
    tensor_files_close(c->weights);
    json_file_close(&c->record);
    free(c->path);
    *c = (Checkpoint){0};
}

bool checkpoint_restore(const Checkpoint *c, Runtime *runtime, Error *error) {
    const Parameters *p = runtime_parameters(runtime);
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        bool in_result = kind == p->master && c->weights;
        if (saved_prefix(p, kind) && !state_load(runtime, kind, in_result ? c->weights : c->state,
                                                 in_result ? "" : saved_prefix(p, kind), error))
            return false;
    }
    return aux_states_load(runtime, c->state, CHECKPOINT_LOSS_SCALE, error);
}

const TensorInfo *checkpoint_find_parameter(const Checkpoint *c, const char *name, bool averaged) {
    return tensor_files_find_format(c->state, "%s%s", averaged ? AVERAGE_PREFIX : PARAMETER_PREFIX, name);
}
