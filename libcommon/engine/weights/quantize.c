// The views of a coded matrix. They are worked out from the file's values a band of rows at a time, so no
// tensor is ever held whole, and neither the range that is asked for nor the threads change a bit.
#include "engine/weights/quantize.h"

#include "base/memory.h"
#include "kernels/quantized.h"

#include <pthread.h>

// The page cache feeds no more threads than this. Column sums are kept for as many strips of rows.
enum { MOST_THREADS = 16, PLAIN_BAND_ROWS = 16 };
// Beside columns of about 1.
#define LEAST_COLUMN_SCALE 0x1p-12f

typedef struct {
    const Weight *quantized;
    int handle;
    Weight source; // its values
    int64_t band_rows;
} Reading;

// One thread's rows.
typedef struct {
    int64_t first_row;
    Matrix values, codes;
    float *wide;
} Band;

// A task is a band or a strip, and goes to one thread.
typedef bool (*BandTask)(const Reading *r, Band *band, int64_t task, const void *context, Error *error);

static int64_t band_rows(const Weight *quantized) {
    return quantized->format == QUANT_ROTATED ? QUANT_GROUP : PLAIN_BAND_ROWS;
}

// Whether the file holds the very codes.
static bool is_stored(const Weight *quantized) {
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

static Reading reading_of(const WeightStore *store, int handle) {
    const Weight *quantized = weights_get(store, handle);
    Reading r = {quantized, handle, *quantized, band_rows(quantized)};
    r.source.view = VIEW_VALUES;
    r.source.type = source_type(quantized);
    r.source.cols = quantized->inputs;
    return r;
}

static bool run_tasks(const Reading *r, int64_t first, int64_t end, BandTask task, const void *context,
                      int threads, Error *error) {
    int64_t k = r->source.cols, rows = r->band_rows, row_bytes = r->quantized->cols;
    bool ok = true;
    int next_worker = 0, workers = (int)min_i64(MOST_THREADS, end - first);
    int64_t next_task = first;
    // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads) if (workers > 1)
    if (__atomic_fetch_add(&next_worker, 1, __ATOMIC_RELAXED) < workers) {
        void *values = memory_required(malloc((size_t)(rows * k * dtype_bytes(r->source.type))));
        Band band = {.values = {values, r->source.type, rows, k, k},
                     .codes = {NEW(uint8_t, rows * row_bytes), DTYPE_U8, rows, row_bytes, row_bytes},
                     .wide = memory_required(malloc((size_t)(rows * k) * sizeof(float)))};
        Error own;
        for (int64_t i; (i = __atomic_fetch_add(&next_task, 1, __ATOMIC_RELAXED)) < end;) {
            if (task(r, &band, i, context, &own))
                continue;
#pragma omp critical
            {
                *error = own;
                ok = false;
            }
            break;
        }
        free(values);
        free(band.codes.data);
        free(band.wide);
    }
    return ok;
}

static void move_to(const Reading *r, Band *band, int64_t number) {
    band->first_row = number * r->band_rows;
    band->values.rows = band->codes.rows = min_i64(r->band_rows, r->source.rows - band->first_row);
}

static bool read_values(const Reading *r, const Band *band, Error *error) {
    int64_t k = r->source.cols;
    return weights_read_values(&r->source, r->handle, band->first_row * k, band->values.rows * k,
                               band->values.data, error);
}

static bool sum_strip(const Reading *r, Band *band, int64_t strip, const void *context, Error *error) {
    for (int64_t number = strip; number * r->band_rows < r->source.rows; number += MOST_THREADS) {
        move_to(r, band, number);
        if (!read_values(r, band, error))
            return false;
        quant_add_column_squares(&band->values, (float *)context + strip * r->source.cols);
    }
    return true;
}

// A model that amplifies a channel and shrinks the weights that read it gets both back to size by these.
static bool measure_columns(const Reading *r, int threads, Error *error) {
    int64_t k = r->source.cols, strips = min_i64(MOST_THREADS, r->source.rows / r->band_rows);
    float *sums = NEW(float, (strips * k)), *scales = NULL;
    if (run_tasks(r, 0, strips, sum_strip, sums, threads, error))
        scales = NEW(float, k);
    for (int64_t col = 0; scales && col < k; col++) {
        float sum = 0;
        for (int64_t strip = 0; strip < strips; strip++)
            sum += sums[strip * k + col];
        scales[col] = fmaxf(sqrtf(sum / (float)r->source.rows), LEAST_COLUMN_SCALE);
    }
    free(sums);
    ((Weight *)r->quantized)->column_scales = scales;
    return scales != NULL;
}

static bool require_column_scales(const Reading *r, int threads, Error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool ok = r->quantized->column_scales || measure_columns(r, threads, error);
    pthread_mutex_unlock(&lock);
    return ok;
}

static bool read_stored_codes(const Reading *r, const Band *band, Error *error) {
    int64_t k = r->source.cols, part_first = 0;
    for (const WeightPart *part = r->source.parts; part_first < r->source.rows; part_first += part++->rows) {
        int64_t from = max_i64(band->first_row, part_first);
        int64_t rows = min_i64(band->first_row + band->codes.rows, part_first + part->rows) - from;
        if (rows > 0 &&
            !tensor_read_stored(part->source, (from - part_first) * k, rows * k, band->wide, error))
            return false;
        for (int64_t i = 0, row = from - band->first_row; i < rows; i++, row++) {
            memcpy(quant_row(&band->codes, row), (char *)band->wide + i * k, (size_t)k);
            *quant_scales(&band->codes, r->quantized->format, k, row) = part->source->scale;
        }
    }
    return true;
}

static bool read_codes(const Reading *r, const Band *band, Error *error) {
    if (is_stored(r->quantized))
        return read_stored_codes(r, band, error);
    if (!read_values(r, band, error))
        return false;
    if (r->quantized->format == QUANT_ROTATED)
        quantize_rotated(&band->values, r->quantized->column_scales, band->wide, &band->codes);
    else
        quantize_rows(r->quantized->format, &band->values, &band->codes);
    return true;
}

// The elements that were asked for.
typedef struct {
    int64_t first, end;
    void *to;
} Range;

static bool copy_codes(const Reading *r, Band *band, int64_t number, const void *context, Error *error) {
    const Range *range = context;
    move_to(r, band, number);
    if (!read_codes(r, band, error))
        return false;
    int64_t start = band->first_row * band->codes.cols, from = max_i64(range->first, start);
    int64_t until = min_i64(range->end, start + band->codes.rows * band->codes.cols);
    memcpy((char *)range->to + (from - range->first), (char *)band->codes.data + (from - start),
           (size_t)(until - from));
    return true;
}

// Rotated codes change a row's length by about one part in 10,000, so there the file's rows are measured.
static bool measure_rows(const Reading *r, Band *band, int64_t number, const void *context, Error *error) {
    const Range *range = context;
    move_to(r, band, number);
    Matrix values = band->values;
    bool is_rotated = r->quantized->format == QUANT_ROTATED;
    if (!(is_rotated ? read_values : read_codes)(r, band, error))
        return false;
    if (!is_rotated) {
        values = (Matrix){band->wide, DTYPE_F32, values.rows, values.cols, values.cols};
        dequantize_part(&(QuantizedPart){band->codes, r->quantized->format, values.cols, 0}, &values);
    }
    int64_t end = min_i64(range->end, band->first_row + values.rows);
    for (int64_t row = max_i64(range->first, band->first_row); row < end; row++)
        ((float *)range->to)[row - range->first] = matrix_row_norm(&values, row - band->first_row);
    return true;
}

bool weights_read_quantized(const WeightStore *store, int handle, int64_t first, int64_t count, void *to,
                            int threads, Error *error) {
    const Weight *weight = weights_get(store, handle);
    Reading r = reading_of(store, weight->view == VIEW_QUANTIZED ? handle : weight->codes);
    if (weight->view != VIEW_ROW_NORMS && r.quantized->format == QUANT_ROTATED &&
        !require_column_scales(&r, threads, error))
        return false;
    if (weight->view == VIEW_COLUMN_SCALES) {
        memcpy(to, r.quantized->column_scales + first, (size_t)count * sizeof(float));
        return true;
    }
    int64_t band = r.band_rows * weight->cols;
    return run_tasks(&r, first / band, divide_up(first + count, band),
                     weight->view == VIEW_QUANTIZED ? copy_codes : measure_rows,
                     &(Range){first, first + count, to}, threads, error);
}

int64_t weights_host_bytes(const WeightStore *store, int threads) {
    int64_t kept = 0, passing = 0;
    for (int handle = 0; handle < weights_count(store); handle++) {
        const Weight *w = weights_get(store, handle);
        if (w->view != VIEW_QUANTIZED)
            continue;
        int64_t row_bytes = w->inputs * (int64_t)sizeof(float);
        int64_t workers = min_i64(min_i64(threads, MOST_THREADS), divide_up(w->rows, band_rows(w)));
        passing =
            max_i64(passing, workers * band_rows(w) * (2 * row_bytes + w->cols) + MOST_THREADS * row_bytes);
        kept += w->format == QUANT_ROTATED ? row_bytes : 0;
    }
    return kept + passing;
}
