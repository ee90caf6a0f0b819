#include "engine/weights/quantize.h"

#include "base/memory.h"
#include "engine/weights/read_values.h"
#include "kernels/quantized.h"

#include <pthread.h>

// More threads than this gain nothing, because the page cache is the limit. It is also the fixed number of
// strips (interleaved sets of bands) over which columns are summed, so that the sums do not depend on the
// threads.
enum { MAX_READERS = 16, PLAIN_BAND_ROWS = 16 };
// A typical column scale is about 1.
#define MIN_COLUMN_SCALE 0x1p-12f

typedef struct {
    Weight *quantized;
    int handle;
    Weight source; // the same matrix as VIEW_VALUES
    int64_t band_rows;
} Reader;

// The rows that one thread is working on.
typedef struct {
    int64_t first_row;
    Matrix values, packed;
    float *scratch; // room for the band in fp32
} Band;

// A task is a band or a strip, and goes to one thread.
typedef bool (*BandTask)(const Reader *r, Band *band, int64_t task, const void *context, Error *error);

static int64_t band_rows(const Weight *quantized) {
    return quantized->format == QUANT_ROTATED ? QUANT_GROUP : PLAIN_BAND_ROWS;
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

// The files' own type where that loses nothing, because it is read without a conversion.
static DType source_type(const Weight *quantized) {
    const TensorInfo *first = quantized->parts[0].source;
    for (const WeightPart *part = quantized->parts; first && part < quantized->parts + quantized->part_count;
         part++)
        if (part->source->type != first->type || part->source->scale != 1)
            return DTYPE_F32;
    return first ? first->type : DTYPE_BF16;
}

static bool run_tasks(const Reader *r, int64_t first, int64_t end, BandTask task, const void *context,
                      int threads, Error *error) {
    int64_t k = r->source.cols, rows = r->band_rows, row_bytes = r->quantized->cols;
    bool ok = true;
    int next_worker = 0, workers = (int)min_i64(MAX_READERS, end - first);
    int64_t next_task = first;
    // Spare threads join the team and idle, because libgomp would end those that a smaller team leaves out.
#pragma omp parallel num_threads(threads) if (workers > 1)
    if (__atomic_fetch_add(&next_worker, 1, __ATOMIC_RELAXED) < workers) {
        void *values = memory_required(malloc((size_t)(rows * k * dtype_bytes(r->source.type))));
        Band band = {.values = {values, r->source.type, rows, k, k},
                     .packed = {NEW(uint8_t, rows * row_bytes), DTYPE_U8, rows, row_bytes, row_bytes},
                     .scratch = memory_required(malloc((size_t)(rows * k) * sizeof(float)))};
        Error thread_error;
        for (int64_t i; (i = __atomic_fetch_add(&next_task, 1, __ATOMIC_RELAXED)) < end;) {
            if (task(r, &band, i, context, &thread_error))
                continue;
#pragma omp critical
            {
                *error = thread_error;
                ok = false;
            }
            break;
        }
        free(values);
        free(band.packed.data);
        free(band.scratch);
    }
    return ok;
}

static void select_band(const Reader *r, Band *band, int64_t number) {
    band->first_row = number * r->band_rows;
    band->values.rows = band->packed.rows = min_i64(r->band_rows, r->source.rows - band->first_row);
}

static bool read_values(const Reader *r, const Band *band, Error *error) {
    int64_t k = r->source.cols;
    return weight_read_values(&r->source, r->handle, band->first_row * k, band->values.rows * k,
                              band->values.data, 1, error);
}

static bool sum_strip(const Reader *r, Band *band, int64_t strip, const void *context, Error *error) {
    for (int64_t number = strip; number * r->band_rows < r->source.rows; number += MAX_READERS) {
        select_band(r, band, number);
        if (!read_values(r, band, error))
            return false;
        quant_add_column_squares(&band->values, (float *)context + strip * r->source.cols);
    }
    return true;
}

// The column scales: each column's RMS. Where a model has a large activation channel and small weights to
// read it, moving this scale from the weights to the activations evens out both before they are rounded.
static bool measure_columns(const Reader *r, int threads, Error *error) {
    int64_t k = r->source.cols, strips = min_i64(MAX_READERS, r->source.rows / r->band_rows);
    float *sums = NEW(float, (strips * k)), *scales = NULL;
    if (run_tasks(r, 0, strips, sum_strip, sums, threads, error))
        scales = NEW(float, k);
    for (int64_t col = 0; scales && col < k; col++) {
        float sum = 0;
        for (int64_t strip = 0; strip < strips; strip++)
            sum += sums[strip * k + col];
        scales[col] = fmaxf(sqrtf(sum / (float)r->source.rows), MIN_COLUMN_SCALE);
    }
    free(sums);
    r->quantized->column_scales = scales;
    return scales != NULL;
}

static bool require_column_scales(const Reader *r, int threads, Error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool ok = r->quantized->column_scales || measure_columns(r, threads, error);
    pthread_mutex_unlock(&lock);
    return ok;
}

static bool read_prequantized(const Reader *r, const Band *band, Error *error) {
    int64_t k = r->source.cols, part_first = 0;
    for (const WeightPart *part = r->source.parts; part_first < r->source.rows; part_first += part++->rows) {
        int64_t from = max_i64(band->first_row, part_first);
        int64_t rows = min_i64(band->first_row + band->packed.rows, part_first + part->rows) - from;
        if (rows > 0 &&
            !tensor_read_stored(part->source, (from - part_first) * k, rows * k, band->scratch, error))
            return false;
        for (int64_t i = 0, row = from - band->first_row; i < rows; i++, row++) {
            memcpy(quant_row(&band->packed, row), (char *)band->scratch + i * k, (size_t)k);
            *quant_scales(&band->packed, r->quantized->format, k, row) = part->source->scale;
        }
    }
    return true;
}

static bool read_quantized(const Reader *r, const Band *band, Error *error) {
    if (is_prequantized(r->quantized))
        return read_prequantized(r, band, error);
    if (!read_values(r, band, error))
        return false;
    if (r->quantized->format == QUANT_ROTATED)
        quantize_rotated(&band->values, r->quantized->column_scales, band->scratch, &band->packed);
    else
        quantize_rows(r->quantized->format, &band->values, &band->packed);
    return true;
}

// The elements that were asked for.
typedef struct {
    int64_t first, end;
    void *to;
} Range;

static bool copy_quantized(const Reader *r, Band *band, int64_t number, const void *context, Error *error) {
    const Range *range = context;
    select_band(r, band, number);
    if (!read_quantized(r, band, error))
        return false;
    int64_t start = band->first_row * band->packed.cols, from = max_i64(range->first, start);
    int64_t until = min_i64(range->end, start + band->packed.rows * band->packed.cols);
    memcpy((char *)range->to + (from - range->first), (char *)band->packed.data + (from - start),
           (size_t)(until - from));
    return true;
}

// The norms of the dequantized rows. QUANT_ROTATED changes a norm by only about one part in 10,000, so for
// that format the file's rows are measured instead.
static bool measure_rows(const Reader *r, Band *band, int64_t number, const void *context, Error *error) {
    const Range *range = context;
    select_band(r, band, number);
    Matrix values = band->values;
    bool is_rotated = r->quantized->format == QUANT_ROTATED;
    if (!(is_rotated ? read_values : read_quantized)(r, band, error))
        return false;
    if (!is_rotated) {
        values = (Matrix){band->scratch, DTYPE_F32, values.rows, values.cols, values.cols};
        dequantize_part(&(QuantizedPart){band->packed, r->quantized->format, values.cols, 0}, &values);
    }
    int64_t end = min_i64(range->end, band->first_row + values.rows);
    for (int64_t row = max_i64(range->first, band->first_row); row < end; row++)
        ((float *)range->to)[row - range->first] = matrix_row_norm(&values, row - band->first_row);
    return true;
}

bool quantize_read(Weight *quantized, int handle, WeightView view, int64_t first, int64_t count, void *to,
                   int threads, Error *error) {
    Reader r = {quantized, handle, *quantized, band_rows(quantized)};
    r.source.type = source_type(quantized);
    r.source.cols = quantized->inputs;
    if (view != VIEW_ROW_NORMS && quantized->format == QUANT_ROTATED &&
        !require_column_scales(&r, threads, error))
        return false;
    if (view == VIEW_COLUMN_SCALES) {
        memcpy(to, quantized->column_scales + first, (size_t)count * sizeof(float));
        return true;
    }
    int64_t band = r.band_rows * (view == VIEW_QUANTIZED ? quantized->cols : 1);
    return run_tasks(&r, first / band, divide_up(first + count, band),
                     view == VIEW_QUANTIZED ? copy_quantized : measure_rows,
                     &(Range){first, first + count, to}, threads, error);
}

// Each worker's Band, and the column sums.
int64_t quantize_host_bytes(const Weight *w, int threads) {
    int64_t row_bytes = w->inputs * (int64_t)sizeof(float);
    int64_t workers = min_i64(min_i64(threads, MAX_READERS), divide_up(w->rows, band_rows(w)));
    return workers * band_rows(w) * (2 * row_bytes + w->cols) + MAX_READERS * row_bytes;
}
