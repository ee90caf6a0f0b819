#include "engine/state_file.h"

#include "base/memory.h"

#include <string.h>

enum { CHUNK_ELEMENTS = 1 << 20 };

// The tensor's rows from `first_row` on, up to about CHUNK_ELEMENTS.
static TrainedTensor chunk_of(const TrainedTensor *tensor, int64_t first_row) {
    TrainedTensor chunk = *tensor;
    chunk.first_element += first_row * tensor->stride;
    chunk.rows = min_i64(divide_up(CHUNK_ELEMENTS, tensor->stride), tensor->rows - first_row);
    return chunk;
}

bool state_append_tensor(Runtime *runtime, StateKind state, const TrainedTensor *tensor, float scale,
                         TensorWriter *writer, Error *error) {
    for (int64_t row = 0; row < tensor->rows;) {
        TrainedTensor chunk = chunk_of(tensor, row);
        int64_t count = chunk.rows * chunk.cols;
        AUTO_FREE float *values = NEW(float, count);
        if (!runtime_read_state(runtime, state, &chunk, values, error))
            return false;
        for (int64_t i = 0; scale != 1 && i < count; i++)
            values[i] *= scale;
        if (!tensor_writer_append(writer, values, DTYPE_F32, count, error))
            return false;
        row += chunk.rows;
    }
    return true;
}

void state_declare(const Parameters *p, const char *prefix, DType type, TensorWriter *writer) {
    for (int i = 0; i < p->tensor_count; i++) {
        AUTO_FREE char *name = string_format("%s%s", prefix, p->tensors[i].name);
        tensor_writer_declare(writer, name, type, p->tensors[i].rank, p->tensors[i].shape);
    }
}

bool state_append(Runtime *runtime, StateKind state, TensorWriter *writer, Error *error) {
    const Parameters *p = runtime_parameters(runtime);
    for (int i = 0; i < p->tensor_count; i++)
        if (!state_append_tensor(runtime, state, &p->tensors[i], 1, writer, error))
            return false;
    return true;
}

bool state_load(Runtime *runtime, StateKind state, const TensorFiles *files, const char *prefix,
                Error *error) {
    const Parameters *p = runtime_parameters(runtime);
    for (int i = 0; i < p->tensor_count; i++) {
        const TrainedTensor *tensor = &p->tensors[i];
        AUTO_FREE char *name = string_format("%s%s", prefix, tensor->name);
        const TensorInfo *stored;
        if (!tensor_files_require(files, name, tensor->rank, tensor->shape, &stored, error))
            return false;
        for (int64_t row = 0; row < tensor->rows;) {
            TrainedTensor chunk = chunk_of(tensor, row);
            AUTO_FREE float *values = NEW(float, chunk.rows *chunk.cols);
            if (!tensor_read(stored, row * chunk.cols, chunk.rows * chunk.cols, values, DTYPE_F32, error) ||
                !runtime_write_state(runtime, state, &chunk, values, error))
                return false;
            row += chunk.rows;
        }
    }
    return true;
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const AuxState *)left)->name, ((const AuxState *)right)->name);
}

// The order in which they were declared depends on whether updates run inside the backward pass, and the file
// must not.
static AuxState *sorted_by_name(const Parameters *p) {
    AuxState *sorted = NEW(AuxState, p->aux_count);
    for (int i = 0; i < p->aux_count; i++)
        sorted[i] = p->aux[i];
    qsort(sorted, (size_t)p->aux_count, sizeof *sorted, by_name);
    return sorted;
}

void aux_states_declare(const Parameters *p, TensorWriter *writer) {
    AUTO_FREE AuxState *sorted = sorted_by_name(p);
    for (const AuxState *aux = sorted; aux != sorted + p->aux_count; aux++)
        tensor_writer_declare(writer, aux->name, aux->type, 2, (int64_t[]){aux->rows, aux->cols});
}

bool aux_states_append(Runtime *runtime, TensorWriter *writer, Error *error) {
    const Parameters *p = runtime_parameters(runtime);
    AUTO_FREE AuxState *sorted = sorted_by_name(p);
    AUTO_FREE float *chunk = NEW(float, CHUNK_ELEMENTS);
    for (const AuxState *aux = sorted; aux != sorted + p->aux_count; aux++) {
        for (int64_t first = 0; first < aux->rows * aux->cols; first += CHUNK_ELEMENTS) {
            int64_t count = min_i64(CHUNK_ELEMENTS, aux->rows * aux->cols - first);
            if (!runtime_read_aux(runtime, aux, first, count, chunk, error) ||
                !tensor_writer_append(writer, chunk, aux->type, count, error))
                return false;
        }
    }
    return true;
}

bool aux_states_load(Runtime *runtime, const TensorFiles *files, const char *optional, Error *error) {
    const Parameters *p = runtime_parameters(runtime);
    AUTO_FREE float *chunk = NEW(float, CHUNK_ELEMENTS);
    for (const AuxState *aux = p->aux; aux != p->aux + p->aux_count; aux++) {
        const TensorInfo *stored = tensor_files_find(files, aux->name);
        if (!stored && strcmp(aux->name, optional) == 0)
            continue;
        if (!stored || !stored->has_type || stored->type != aux->type ||
            stored->count != aux->rows * aux->cols)
            return fail(
                error,
                "%s lacks %s, or has it in another size; resume with the settings that it was saved with",
                tensor_files_label(files), aux->name);
        for (int64_t first = 0; first < stored->count; first += CHUNK_ELEMENTS) {
            int64_t count = min_i64(CHUNK_ELEMENTS, stored->count - first);
            if (!tensor_read(stored, first, count, chunk, aux->type, error) ||
                !runtime_write_aux(runtime, aux, first, count, chunk, error))
                return false;
        }
    }
    return true;
}
