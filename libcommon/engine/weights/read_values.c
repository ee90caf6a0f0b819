#include "engine/weights/read_values.h"

#include "base/memory.h"
#include "base/random.h"

#include <pthread.h>

// Threads read chunks of this size, since one alone cannot copy from the page cache as fast as a GPU's bus.
enum { CHUNK_ELEMENTS = 1 << 20 };
// Primes, so that the random pattern lines up differently in each row and each weight.
enum { PATTERN_LENGTH = 65521, PATTERN_STEP_PER_WEIGHT = 7919 };

static float pattern[PATTERN_LENGTH];

static void draw_pattern(void) {
    // This range keeps activations near 1 at a width of about 3,000.
    Random random = random_stream(0, RANDOM_BENCHMARK, UINT64_MAX);
    random_fill_uniform(&random, pattern, PATTERN_LENGTH, -0.03f, 0.03f);
}

// Repeats a pattern, because drawing 12 billion numbers would take longer than the steps being timed.
static void read_random(int64_t position, int64_t count, char *to, DType type) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_pattern);
    int64_t start = position % PATTERN_LENGTH, size = dtype_bytes(type);
    int64_t head = min_i64(count, PATTERN_LENGTH - start), period = min_i64(count, PATTERN_LENGTH);
    dtype_convert(to, type, pattern + start, DTYPE_F32, head);
    dtype_convert(to + head * size, type, pattern, DTYPE_F32, period - head);
    for (int64_t done = period; done < count; done += period)
        memcpy(to + done * size, to, (size_t)(min_i64(period, count - done) * size));
}

static bool read_conv(const Weight *weight, int64_t first, int64_t count, char *to, Error *error) {
    const TensorInfo *source = weight->parts[0].source;
    int64_t cols = weight->cols, channels = cols / CONV_TAPS, frames = source->count / weight->rows / cols;
    AUTO_FREE float *stored = NEW(float, (frames * cols)), *reordered = NEW(float, cols);
    for (int64_t done = 0; done < count;) {
        int64_t col = (first + done) % cols, part = min_i64(cols - col, count - done);
        if (!tensor_read(source, frames * (first + done - col), frames * cols, stored, DTYPE_F32, error))
            return false;
        for (int64_t i = 0; i < cols; i++)
            reordered[i % CONV_TAPS * channels + i / CONV_TAPS] =
                stored[((i / CONV_TAPS + 1) * frames - 1) * CONV_TAPS + i % CONV_TAPS];
        dtype_convert(to + done * dtype_bytes(weight->type), weight->type, reordered + col, DTYPE_F32, part);
        done += part;
    }
    return true;
}

static void compute_constant(const Weight *weight, int64_t first, int64_t count, char *to) {
    const Constant *constant = &weight->constant;
    AUTO_FREE float *row = NEW(float, weight->cols);
    for (int64_t done = 0; done < count;) {
        int64_t col = (first + done) % weight->cols, part = min_i64(weight->cols - col, count - done);
        for (int64_t i = 0; i < part; i++)
            row[i] = constant->element(constant->sizes, (first + done) / weight->cols, col + i);
        dtype_convert(to + done * dtype_bytes(weight->type), weight->type, row, DTYPE_F32, part);
        done += part;
    }
}

static bool read_chunk(const Weight *weight, int handle, int64_t first, int64_t count, char *to,
                       Error *error) {
    if (weight->constant.element) {
        compute_constant(weight, first, count, to);
        return true;
    }
    if (!weight->parts[0].source) {
        read_random(first + PATTERN_STEP_PER_WEIGHT * (int64_t)handle, count, to, weight->type);
        return true;
    }
    if (weight->layout == LAYOUT_CONV)
        return read_conv(weight, first, count, to, error);
    int64_t part_first = 0;
    for (int i = 0; i < weight->part_count; i++) {
        int64_t part_end = part_first + weight->parts[i].rows * weight->cols;
        int64_t from = max_i64(first, part_first), until = min_i64(first + count, part_end);
        if (from < until &&
            !tensor_read(weight->parts[i].source, from - part_first, until - from,
                         to + (from - first) * dtype_bytes(weight->type), weight->type, error))
            return false;
        part_first = part_end;
    }
    return true;
}

// How many of the weight's own elements come before this one, which counts the margins.
static int64_t values_before(const Weight *weight, int64_t element) {
    int64_t stride = weight->cols + weight->margin_cols;
    return min_i64(weight->rows * weight->cols,
                   element / stride * weight->cols + min_i64(element % stride, weight->cols));
}

// Reads the values at once, and then moves the rows apart, from the last to the first.
static bool read_with_margins(const Weight *weight, int handle, int64_t first, int64_t count, char *to,
                              Error *error) {
    int64_t begin = values_before(weight, first), end = values_before(weight, first + count);
    if (!read_chunk(weight, handle, begin, end - begin, to, error))
        return false;
    int64_t size = dtype_bytes(weight->type);
    while (weight->margin_cols && end > begin) {
        int64_t row = (end - 1) / weight->cols, from = max_i64(begin, row * weight->cols);
        memmove(to + (from + row * weight->margin_cols - first) * size, to + (from - begin) * size,
                (size_t)((end - from) * size));
        end = from;
    }
    return true;
}

bool weight_read_values(const Weight *weight, int handle, int64_t first, int64_t count, void *to, int threads,
                        Error *error) {
    bool ok = true;
#pragma omp parallel for num_threads(threads) schedule(static) if (count > CHUNK_ELEMENTS)
    for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        Error thread_error;
        if (!read_with_margins(weight, handle, first + done, min_i64(CHUNK_ELEMENTS, count - done),
                               (char *)to + done * dtype_bytes(weight->type), &thread_error)) {
#pragma omp critical
            {
                *error = thread_error;
                ok = false;
            }
        }
    }
    return ok;
}
