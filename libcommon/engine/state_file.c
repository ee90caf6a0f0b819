#include "engine/state_file.h"

#include "base/memory.h"

#include <string.h>

enum { PIECE_ELEMENTS = 1 << 20 };

static int64_t piece_rows(const TrainedTensor *tensor) {
    return min_i64(tensor->rows, divide_up(PIECE_ELEMENTS, tensor->stride));
}

static TrainedTensor piece_of(const TrainedTensor *tensor, int64_t first_row) {
    TrainedTensor piece = *tensor;
    piece.first_element += first_row * tensor->stride;
    piece.rows = min_i64(piece_rows(tensor), tensor->rows - first_row);
    return piece;
}

bool state_append_tensor(Runtime *runtime, StateKind state, const TrainedTensor *tensor, float scale,
                         TensorWriter *writer, Error *error) {
    AUTO_FREE float *values = NEW(float, piece_rows(tensor) * tensor->cols);
    bool ok = true;
    for (int64_t row = 0; ok && row < tensor->rows; row += piece_rows(tensor)) {
        TrainedTensor piece = piece_of(tensor, row);
        ok = runtime_read_state(runtime, state, &piece, values, error);
        for (int64_t i = 0; scale != 1 && i < piece.rows * piece.cols; i++)
            values[i] *= scale;
        ok = ok && tensor_writer_append(writer, values, DTYPE_F32, piece.rows * piece.cols, error);
    }
    return ok;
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

static bool load_tensor(Runtime *runtime, StateKind state, const TrainedTensor *tensor,
                        const TensorInfo *stored, Error *error) {
    AUTO_FREE float *values = NEW(float, piece_rows(tensor) * tensor->cols);
    bool ok = true;
    for (int64_t row = 0; ok && row < tensor->rows; row += piece_rows(tensor)) {
        TrainedTensor piece = piece_of(tensor, row);
        ok = tensor_read(stored, row * piece.cols, piece.rows * piece.cols, values, DTYPE_F32, error) &&
             runtime_write_state(runtime, state, &piece, values, error);
    }
    return ok;
}

bool state_load(Runtime *runtime, StateKind state, const TensorFiles *files, const char *prefix,
                Error *error) {
    const Parameters *p = runtime_parameters(runtime);
    bool ok = true;
    for (int i = 0; ok && i < p->tensor_count; i++) {
        const TrainedTensor *tensor = &p->tensors[i];
        AUTO_FREE char *name = string_format("%s%s", prefix, tensor->name);
        const TensorInfo *stored;
        ok = tensor_files_require(files, name, tensor->rank, tensor->shape, &stored, error) &&
             load_tensor(runtime, state, tensor, stored, error);
    }
    return ok;
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const AuxState *)left)->name, ((const AuxState *)right)->name);
}

// The order in which they were declared depends on the plan, and the file must not.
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
    AUTO_FREE float *piece = NEW(float, PIECE_ELEMENTS);
    bool ok = true;
    for (const AuxState *aux = sorted; ok && aux != sorted + p->aux_count; aux++) {
        for (int64_t first = 0; ok && first < aux->rows * aux->cols; first += PIECE_ELEMENTS) {
            int64_t count = min_i64(PIECE_ELEMENTS, aux->rows * aux->cols - first);
            ok = runtime_read_aux(runtime, aux, first, count, piece, error) &&
                 tensor_writer_append(writer, piece, aux->type, count, error);
        }
    }
    return ok;
}

bool aux_states_load(Runtime *runtime, const TensorFiles *files, const char *optional, Error *error) {
    const Parameters *p = runtime_parameters(runtime);
    AUTO_FREE float *piece = NEW(float, PIECE_ELEMENTS);
    bool ok = true;
    for (const AuxState *aux = p->aux; ok && aux != p->aux + p->aux_count; aux++) {
        const TensorInfo *stored = tensor_files_find(files, aux->name);
        if (!stored && strcmp(aux->name, optional) == 0)
            continue;
        ok = (stored && stored->has_type && stored->type == aux->type &&
              stored->count == aux->rows * aux->cols) ||
             fail(error,
                  "%s lacks %s, or has it in another size; resume with the settings that it was saved with",
                  tensor_files_label(files), aux->name);
        for (int64_t first = 0; ok && first < stored->count; first += PIECE_ELEMENTS) {
            int64_t count = min_i64(PIECE_ELEMENTS, stored->count - first);
            ok = tensor_read(stored, first, count, piece, aux->type, error) &&
                 runtime_write_aux(runtime, aux, first, count, piece, error);
        }
    }
    return ok;
}
