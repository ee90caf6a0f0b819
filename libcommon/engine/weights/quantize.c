#include "engine/weights/quantize.h"

#include "base/memory.h"
#include "engine/weights/read_values.h"
#include "kernels/quantized.h"

#include <pthread.h>

// A matrix is read in chunks of rows, by at most MAX_READERS threads: more gain nothing, because the page
// cache is the limit. In the column sums, chunk i adds to partial sum i % PARTIAL_SUMS, so the result does
// not depend on the number of threads.
enum { PLAIN_CHUNK_ROWS = 16, MAX_READERS = 16, PARTIAL_SUMS = 16 };
// Columns are divided by their scale, so one that is all zeros needs a floor. A typical scale is about 1.
#define MIN_COLUMN_SCALE 0x1p-12f

typedef struct {
    Weight *quantized;
    int handle;
    Weight source; // the same matrix as FORM_VALUES
    int64_t chunk_rows;
    int threads;
    int64_t first, end; // the elements that were asked for
    void *to;
    float *sums; // [PARTIAL_SUMS, source.cols]: sums of squares, while the column scales are computed
} Reader;

// The rows that one thread is working on.
typedef struct {
    int64_t first_row;
    Matrix values, packed;
    float *scratch; // room for the chunk in fp32
} Chunk;

// A task is one chunk or one partial sum, and goes to one thread.
typedef bool (*ChunkTask)(const Reader *r, Chunk *chunk, int64_t task, Error *error);

static int64_t chunk_rows(const Weight *quantized) {
    return quantized->format == QUANT_ROTATED ? QUANT_GROUP : PLAIN_CHUNK_ROWS;
}

// Whether the files already hold it in its fp8 format, so that it only needs copying.
static bool is_prequantized(const Weight *quantized) {
    Fp8Kind kind = quantized->format == QUANT_E4M3   ? FP8_E4M3
                   : quantized->format == QUANT_E5M2 ? FP8_E5M2
                                                     : FP8_NONE;
    for (const WeightPart *part = quantized->parts; part < quantized->parts + quantized->part_count; part++)
        if (!kind || !part->source || part->source->fp8 != kind)
            return false;
    return true;
}

// The type to read the values in: the files' own, which saves a conversion, unless the parts differ in type
// or have a scale to apply.
static DType source_type(const Weight *quantized) {
    const TensorInfo *first = quantized->parts[0].source;
    for (const WeightPart *part = quantized->parts; first && part < quantized->parts + quantized->part_count;
         part++)
        if (part->source->type != first->type || part->source->scale != 1)
            return DTYPE_F32;
    return first ? first->type : DTYPE_BF16;
}

static bool run_tasks(const Reader *r, int64_t first, int64_t end, ChunkTask task, Error *error) {
    int64_t k = r->source.cols, rows = r->chunk_rows, row_bytes = r->quantized->cols;
    bool ok = true;
    int next_worker = 0, workers = (int)min_i64(MAX_READERS, end - first);
    int64_t next_task = first;
    // The team always has all the threads, and spare ones idle: libgomp ends the threads that a smaller team
    // leaves out, and would have to create them again.
#pragma omp parallel num_threads(r->threads) if (workers > 1)
    if (__atomic_fetch_add(&next_worker, 1, __ATOMIC_RELAXED) < workers) {
        AUTO_FREE void *values = memory_required(malloc((size_t)(rows * k * dtype_bytes(r->source.type)))),
                       *scratch = memory_required(malloc((size_t)(rows * k) * sizeof(float))),
                       *packed = NEW(uint8_t, rows * row_bytes);
        Chunk chunk = {
            0, {values, r->source.type, rows, k, k}, {packed, DTYPE_U8, rows, row_bytes, row_bytes}, scratch};
        Error thread_error;
        for (int64_t i; (i = __atomic_fetch_add(&next_task, 1, __ATOMIC_RELAXED)) < end;) {
            if (task(r, &chunk, i, &thread_error))
                continue;
#pragma omp critical
            {
                *error = thread_error;
                ok = false;
            }
            break;
        }
    }
    return ok;
}

static void select_chunk(const Reader *r, Chunk *chunk, int64_t number) {
    chunk->first_row = number * r->chunk_rows;
    chunk->values.rows = chunk->packed.rows = min_i64(r->chunk_rows, r->source.rows - chunk->first_row);
}

static bool read_values(const Reader *r, const Chunk *chunk, Error *error) {
    int64_t k = r->source.cols;
    return weight_read_values(&r->source, r->handle, chunk->first_row * k, chunk->values.rows * k,
                              chunk->values.data, 1, error);
}

static bool sum_column_squares(const Reader *r, Chunk *chunk, int64_t sum, Error *error) {
    for (int64_t number = sum; number * r->chunk_rows < r->source.rows; number += PARTIAL_SUMS) {
        select_chunk(r, chunk, number);
        if (!read_values(r, chunk, error))
            return false;
        quant_add_column_squares(&chunk->values, r->sums + sum * r->source.cols);
    }
    return true;
}

// A column's scale is its RMS, once every row is scaled to a mean magnitude of 1. An outlier channel of the
// activations tends to meet small weights, so dividing each column by its scale, and multiplying the channel
// by it, evens out both before they are rounded.
static bool compute_column_scales(Reader *r, Error *error) {
    int64_t k = r->source.cols, count = min_i64(PARTIAL_SUMS, r->source.rows / r->chunk_rows);
    AUTO_FREE float *sums = r->sums = NEW(float, (count * k));
    if (!run_tasks(r, 0, count, sum_column_squares, error))
        return false;
    float *scales = r->quantized->column_scales = NEW(float, k);
    for (int64_t col = 0; col < k; col++) {
        for (int64_t i = 0; i < count; i++)
            scales[col] += sums[i * k + col];
        scales[col] = fmaxf(sqrtf(scales[col] / (float)r->source.rows), MIN_COLUMN_SCALE);
    }
    return true;
}

static bool require_column_scales(Reader *r, Error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool ok = r->quantized->column_scales || compute_column_scales(r, error);
    pthread_mutex_unlock(&lock);
    return ok;
}

static bool read_prequantized(const Reader *r, const Chunk *chunk, Error *error) {
    int64_t k = r->source.cols, part_first = 0;
    for (const WeightPart *part = r->source.parts; part_first < r->source.rows; part_first += part++->rows) {
        int64_t from = max_i64(chunk->first_row, part_first);
        int64_t rows = min_i64(chunk->first_row + chunk->packed.rows, part_first + part->rows) - from;
        if (rows > 0 &&
            !tensor_read_stored(part->source, (from - part_first) * k, rows * k, chunk->scratch, error))
            return false;
        for (int64_t i = 0, row = from - chunk->first_row; i < rows; i++, row++) {
            memcpy(quant_row(&chunk->packed, row), (char *)chunk->scratch + i * k, (size_t)k);
            *quant_scales(&chunk->packed, r->quantized->format, k, row) = part->source->scale;
        }
    }
    return true;
}

static bool read_quantized(const Reader *r, const Chunk *chunk, Error *error) {
    if (is_prequantized(r->quantized))
        return read_prequantized(r, chunk, error);
    if (!read_values(r, chunk, error))
        return false;
    if (r->quantized->format == QUANT_ROTATED)
        quantize_rotated(&chunk->values, r->quantized->column_scales, chunk->scratch, &chunk->packed);
    else
        quantize_rows(r->quantized->format, &chunk->values, &chunk->packed);
    return true;
}

static bool copy_quantized(const Reader *r, Chunk *chunk, int64_t number, Error *error) {
    select_chunk(r, chunk, number);
    if (!read_quantized(r, chunk, error))
        return false;
    int64_t start = chunk->first_row * chunk->packed.cols, from = max_i64(r->first, start);
    int64_t until = min_i64(r->end, start + chunk->packed.rows * chunk->packed.cols);
    memcpy((char *)r->to + (from - r->first), (char *)chunk->packed.data + (from - start),
           (size_t)(until - from));
    return true;
}

// The norms of the dequantized rows. QUANT_ROTATED changes a norm by only about one part in 10,000, so for
// that format the file's rows are measured instead.
static bool compute_row_norms(const Reader *r, Chunk *chunk, int64_t number, Error *error) {
    select_chunk(r, chunk, number);
    Matrix values = chunk->values;
    bool is_rotated = r->quantized->format == QUANT_ROTATED;
    if (!(is_rotated ? read_values : read_quantized)(r, chunk, error))
        return false;
    if (!is_rotated) {
        values = (Matrix){chunk->scratch, DTYPE_F32, values.rows, values.cols, values.cols};
        dequantize_part(&(QuantizedPart){chunk->packed, r->quantized->format, values.cols, 0}, &values);
    }
    int64_t end = min_i64(r->end, chunk->first_row + values.rows);
    for (int64_t row = max_i64(r->first, chunk->first_row); row < end; row++)
        ((float *)r->to)[row - r->first] = matrix_row_norm(&values, row - chunk->first_row);
    return true;
}

bool quantize_read(Weight *quantized, int handle, WeightForm form, int64_t first, int64_t count, void *to,
                   int threads, Error *error) {
    Reader r = {quantized, handle, *quantized,    chunk_rows(quantized),
                threads,   first,  first + count, .to = to};
    r.source.type = source_type(quantized);
    r.source.cols = quantized->in_features;
    if (form != FORM_ROW_NORMS && quantized->format == QUANT_ROTATED && !require_column_scales(&r, error))
        return false;
    if (form == FORM_COLUMN_SCALES) {
        memcpy(to, quantized->column_scales + first, (size_t)count * sizeof(float));
        return true;
    }
    int64_t chunk = r.chunk_rows * (form == FORM_QUANTIZED ? quantized->cols : 1);
    return run_tasks(&r, first / chunk, divide_up(first + count, chunk),
                     form == FORM_QUANTIZED ? copy_quantized : compute_row_norms, error);
}

// Each worker's Chunk, and the column sums.
int64_t quantize_host_bytes(const Weight *w, int threads) {
    int64_t row_bytes = w->in_features * (int64_t)sizeof(float);
    int64_t workers = min_i64(min_i64(threads, MAX_READERS), divide_up(w->rows, chunk_rows(w)));
    return workers * chunk_rows(w) * (2 * row_bytes + w->cols) + PARTIAL_SUMS * row_bytes;
}
