#include "adapters/arithmetic/extract.h"

#include "base/finite.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"

#include <math.h>

enum { PIECE_ELEMENTS = 1 << 16 };

static bool is_weight(const TensorInfo *tensor) {
    return tensor && tensor->has_type && dtype_is_floating(tensor->type);
}

// The tuned model's tensor of the same name; NULL unless both are weights.
static const TensorInfo *counterpart(const Extraction *extraction, const TensorInfo *base) {
    const TensorInfo *tuned = tensor_files_find(extraction->tuned, base->name);
    return is_weight(base) && is_weight(tuned) ? tuned : NULL;
}

// The linear layer whose weight this is, which the caller frees; or NULL.
static char *linear_module(const Family *family, const TensorInfo *tensor) {
    if (!path_has_suffix(tensor->name, ".weight"))
        return NULL;
    AUTO_FREE char *module = string_prefix(tensor->name, strlen(tensor->name) - strlen(".weight"));
    LayerNames names;
    bool is_linear = layer_find(family->naming, BY_DIFFUSERS_NAME, module, &names) &&
                     adapter_matrix_columns(tensor, module);
    return is_linear ? string_copy(module) : NULL;
}

// Variants of a family may differ outside the blocks, as by an embedder for the guidance scale.
static bool check_unmatched(const TensorFiles *own, const TensorFiles *other, Error *error) {
    NameList unmatched = {0};
    for (int64_t i = 0; i < tensor_files_count(own); i++) {
        const TensorInfo *tensor = tensor_files_at(own, i);
        if (!is_weight(tensor) || is_weight(tensor_files_find(other, tensor->name)))
            continue;
        if (layer_block_number(tensor->name))
            return fail(error, "%s has %s, and %s lacks it; give --model the model that was fine-tuned",
                        tensor_files_label(own), tensor->name, tensor_files_label(other));
        name_list_add(&unmatched, tensor->name);
    }
    if (unmatched.count)
        log_warning("%d tensors are only in %s, and are left out (%s)", unmatched.count,
                    tensor_files_label(own), unmatched.text);
    return true;
}

static const char *number_format(const TensorInfo *tensor) {
    return tensor->block_scales.bytes ? "NVFP4" : tensor->fp8 ? "fp8" : dtype_name(tensor->type);
}

static bool is_quantized(const TensorInfo *tensor) {
    return tensor->block_scales.bytes || tensor->fp8;
}

bool lora_extract_check(const Extraction *extraction, Error *error) {
    const TensorInfo *rounded = NULL;
    for (int64_t i = 0; i < tensor_files_count(extraction->base); i++) {
        const TensorInfo *base = tensor_files_at(extraction->base, i), *tuned = counterpart(extraction, base);
        if (!tuned)
            continue;
        if (base->count != tuned->count || (base->rank == 2 && tuned->shape[0] != base->shape[0]))
            return fail(error, "%s is %s in %s, and %s in %s; give --model the model that was fine-tuned",
                        base->name, format_shape(base->rank, base->shape).text, base->path,
                        format_shape(tuned->rank, tuned->shape).text, tuned->path);
        if (!rounded && (is_quantized(base) || is_quantized(tuned)))
            rounded = base;
    }
    if (rounded)
        log_warning(
            "the base model has weights in %s, and the tuned one in %s. Their rounding counts as part of "
            "the change, and may drown it; use 16-bit files of both if you have them",
            number_format(rounded), number_format(counterpart(extraction, rounded)));
    return check_unmatched(extraction->base, extraction->tuned, error) &&
           check_unmatched(extraction->tuned, extraction->base, error);
}

static bool read_finite(const TensorInfo *tensor, int64_t first, int64_t count, float *values, Error *error) {
    return tensor_read(tensor, first, count, values, DTYPE_F32, error) &&
           (values_are_finite(values, DTYPE_F32, count) ||
            fail(error, "%s: %s is not finite; use an earlier save of this model", tensor->path,
                 tensor->name));
}

// Writes strength * (tuned - base) to `difference`, unless that is NULL, and gives its squared norm.
static bool subtract(const Extraction *extraction, const TensorInfo *base, float *difference,
                     double *squared_norm, Error *error) {
    const TensorInfo *tuned = counterpart(extraction, base);
    int64_t pieces = divide_up(base->count, PIECE_ELEMENTS);
    float strength = (float)extraction->strength;
    // Summed afterwards, in a fixed order.
    AUTO_FREE double *squares = NEW(double, pieces);
    bool ok = true;
#pragma omp parallel if (pieces > 1) num_threads(extraction->cpu->info.threads)
    {
        AUTO_FREE float *before = NEW(float, PIECE_ELEMENTS), *unkept = NEW(float, PIECE_ELEMENTS);
        Error own;
        bool is_read = true;
#pragma omp for schedule(static)
        for (int64_t piece = 0; piece < pieces; piece++) {
            int64_t first = piece * PIECE_ELEMENTS, count = min_i64(PIECE_ELEMENTS, base->count - first);
            float *values = difference ? difference + first : unkept;
            is_read = is_read && read_finite(base, first, count, before, &own) &&
                      read_finite(tuned, first, count, values, &own);
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                values[i] = strength * (values[i] - before[i]);
            squares[piece] = dense_squared_norm((Dense){1, count, values});
        }
#pragma omp critical
        if (ok && !is_read) {
            *error = own;
            ok = false;
        }
    }
    *squared_norm = 0;
    for (int64_t piece = 0; piece < pieces; piece++)
        *squared_norm += squares[piece];
    return ok && (*squared_norm < LOW_RANK_LARGEST_SQUARED_NORM ||
                  fail(error, "%s: %s is far too large; use an earlier save of this model", tuned->path,
                       tuned->name));
}

static bool extract_tensor(const Extraction *extraction, const TensorInfo *base, float *room,
                           LoraResult *result, Leftover *leftover, Error *error) {
    AUTO_FREE char *module = linear_module(extraction->family, base);
    double squared_norm;
    if (!subtract(extraction, base, module ? room : NULL, &squared_norm, error))
        return false;
    if (squared_norm == 0)
        return true;
    if (!module) {
        name_list_add(&leftover->changed, base->name);
        leftover->squared_norm += squared_norm;
        return true;
    }
    Dense difference = {base->shape[0], base->count / base->shape[0], room};
    LowRank nearest;
    bool ok =
        low_rank_of_dense(extraction->cpu, difference, squared_norm, extraction->rank, &nearest, error) &&
        lora_result_add(result, &(LayerStack){{module}, {difference.rows}, 1}, &nearest, error);
    low_rank_free(&nearest);
    return ok;
}

bool lora_extract(const Extraction *extraction, LoraResult *result, Leftover *leftover, Error *error) {
    int64_t tensors = tensor_files_count(extraction->base), largest = 0, total = 0, done = 0;
    for (int64_t i = 0; i < tensors; i++) {
        const TensorInfo *base = tensor_files_at(extraction->base, i);
        largest = max_i64(largest, counterpart(extraction, base) ? base->count : 0);
        total += base->count;
    }
    // One buffer for all, since the page faults of a fresh one take as long as a product.
    AUTO_FREE float *room = NEW(float, largest);
    Progress progress = progress_start("extracting", "M weights", 0, divide_up(total, 1000000));
    bool ok = true;
    for (int64_t i = 0; ok && i < tensors; i++) {
        const TensorInfo *base = tensor_files_at(extraction->base, i);
        ok =
            !counterpart(extraction, base) || extract_tensor(extraction, base, room, result, leftover, error);
        done += base->count;
        progress_update(&progress, divide_up(done, 1000000), NULL);
    }
    progress_finish(&progress);
    return ok;
}
