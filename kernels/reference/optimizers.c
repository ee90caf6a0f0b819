#include "kernels/reference/optimizers.h"

#include "base/memory.h"
#include "kernels/reference/reference.h"
#include "kernels/update_rules.h"

#include <float.h>

static uint32_t element_bits(const OpCall *call, int64_t row, int64_t col) {
    return counter_bits(rounding_key(call, row, col), (uint32_t)col);
}

static void set_stochastically(const Matrix *m, int64_t row, int64_t col, double value, uint32_t random) {
    float rounded = (float)value;
    if (m->type == DTYPE_BF16 && isfinite(rounded)) {
        uint32_t bits;
        memcpy(&bits, &rounded, sizeof bits);
        rounded = bf16_to_float((uint16_t)((bits + (random & 0xffff)) >> 16));
    }
    matrix_set(m, row, col, rounded);
}

// Updates the moments, and returns the new weight.
static double adamw_element(const OpCall *call, double weight, double gradient, double *m, double *v) {
    const float *s = update_settings(call);
    double g = gradient * update_clip(call), rate = s[UPDATE_LEARNING_RATE];
    *m += (g - *m) * s[UPDATE_ONE_MINUS_BETA1];
    *v += (g * g - *v) * s[UPDATE_ONE_MINUS_BETA2];
    double step = *m / s[UPDATE_CORRECTION1] / (sqrt(*v / s[UPDATE_CORRECTION2]) + s[UPDATE_EPSILON]);
    return weight * (1 - rate * s[UPDATE_WEIGHT_DECAY]) - rate * step;
}

void reference_adamw(const OpCall *call) {
    const Matrix *weights = &call->out[0], *gradient = &call->out[1], *first = &call->out[2];
    const Matrix *second = &call->out[3], *working = &call->out[4];
    for (int64_t r = 0; r < weights->rows; r++) {
        for (int64_t c = 0; c < weights->cols; c++) {
            double g = matrix_get(gradient, r, c), m = matrix_get(first, r, c), v = matrix_get(second, r, c);
            matrix_set(gradient, r, c, 0);
            if (update_is_skipped(call))
                continue;
            double weight = adamw_element(call, matrix_get(weights, r, c), g, &m, &v);
            uint32_t bits = element_bits(call, r, c);
            set_stochastically(weights, r, c, weight, bits);
            set_stochastically(first, r, c, m, bits >> 16);
            set_stochastically(second, r, c, v, bits >> 16);
            if (working->rows)
                matrix_set(working, r, c, weight);
        }
    }
}

enum { CODES = 256 };

static void make_codebook(bool is_signed, double *book) {
    int zero = is_signed ? CODES / 2 - 1 : 0, count = 0;
    book[zero] = 0;
    book[CODES - 1] = 1;
    for (int level = 0; level < 7; level++) {
        int cells = (is_signed ? 1 : 2) << level;
        for (int cell = 0; cell < cells; cell++) {
            count++;
            book[zero + count] = pow(10, level - 6) * (0.1 + 0.9 * (cell + 0.5) / cells);
            if (is_signed)
                book[zero - count] = -book[zero + count];
        }
    }
}

static int nearest_code(const double *book, double value) {
    int code = 0;
    while (code < CODES - 1 && value > (book[code] + book[code + 1]) / 2)
        code++;
    return code;
}

void reference_adamw8(const OpCall *call) {
    const Matrix *gradient = &call->in[3], *weights = &call->out[0], *codes = &call->out[1];
    const Matrix *scales = &call->out[3];
    double books[2][CODES], moments[2][ADAMW8_BLOCK];
    make_codebook(true, books[0]);
    make_codebook(false, books[1]);
    for (int64_t block = 0; !update_is_skipped(call) && block < scales->cols; block++) {
        int64_t first = block * ADAMW8_BLOCK, count = min_i64(ADAMW8_BLOCK, codes->cols - first);
        for (int64_t i = 0; i < count; i++) {
            int64_t e = first + i, r = e / weights->cols, c = e % weights->cols;
            for (int k = 0; k < 2; k++)
                moments[k][i] = books[k][(int)matrix_get(&codes[k], 0, e)] * matrix_get(scales, k, block);
            double weight = adamw_element(call, matrix_get(weights, r, c), matrix_get(gradient, r, c),
                                          &moments[0][i], &moments[1][i]);
            set_stochastically(weights, r, c, weight, element_bits(call, 0, e));
        }
        for (int k = 0; k < 2; k++) {
            double largest = 0;
            for (int64_t i = 0; i < count; i++)
                largest = fmax(largest, fabs(moments[k][i]));
            matrix_set(scales, k, block, largest);
            for (int64_t i = 0; i < count; i++)
                matrix_set(&codes[k], 0, first + i,
                           nearest_code(books[k], largest >= FLT_MIN ? moments[k][i] / largest : 0));
        }
    }
}

// Updates the averages of the rows, or of the columns, and returns their mean.
static double update_averages(const OpCall *call, bool of_rows) {
    const Matrix *gradient = &call->in[3], *averages = &call->out[of_rows ? 1 : 2];
    int64_t length = of_rows ? gradient->cols : gradient->rows;
    double total = 0;
    for (int64_t i = 0; i < averages->cols; i++) {
        double sum = 0;
        for (int64_t j = 0; j < length; j++)
            sum += pow(matrix_get(gradient, of_rows ? i : j, of_rows ? j : i), 2);
        matrix_set(averages, 0, i,
                   adafactor_average(call, (float)matrix_get(averages, 0, i), (float)(sum / (double)length)));
        total += matrix_get(averages, 0, i);
    }
    return total / (double)averages->cols;
}

static double adafactor_direction(const OpCall *call, double row_mean, int64_t r, int64_t c) {
    return matrix_get(&call->in[3], r, c) * update_clip(call) /
           sqrt(matrix_get(&call->out[1], 0, r) * matrix_get(&call->out[2], 0, c) / row_mean);
}

void reference_adafactor(const OpCall *call) {
    if (update_is_skipped(call))
        return;
    const Matrix *weights = &call->out[0];
    const float *s = update_settings(call);
    update_averages(call, false);
    double row_mean = update_averages(call, true), squares = 0;
    for (int64_t r = 0; r < weights->rows; r++)
        for (int64_t c = 0; c < weights->cols; c++)
            squares += pow(adafactor_direction(call, row_mean, r, c), 2);
    double step = adafactor_step(call, squares);
    double kept = 1 - (double)s[UPDATE_LEARNING_RATE] * s[UPDATE_WEIGHT_DECAY];
    for (int64_t r = 0; r < weights->rows; r++)
        for (int64_t c = 0; c < weights->cols; c++)
            set_stochastically(weights, r, c,
                               matrix_get(weights, r, c) * kept -
                                   step * adafactor_direction(call, row_mean, r, c),
                               element_bits(call, r, c));
}

// m = m * (1 - decay) + term, which it returns.
static double decay_and_add(const Matrix *m, int64_t col, double decay, double term) {
    double value = matrix_get(m, 0, col) * (1 - decay) + term;
    matrix_set(m, 0, col, value);
    return value;
}

void reference_prodigy_estimate(const OpCall *call) {
    const Matrix *weights = &call->in[2], *initial = &call->in[3], *gradient = &call->out[0];
    const float *s = update_settings(call);
    ProdigyRates rates = prodigy_rates(call);
    double progress = 0, total = 0, first = s[UPDATE_ONE_MINUS_BETA1], second = s[UPDATE_ONE_MINUS_BETA2];
    for (int64_t i = 0; i < weights->cols; i++) {
        double weight = matrix_get(weights, 0, i);
        double g = matrix_get(gradient, 0, i) * update_clip(call) + weight * s[UPDATE_COUPLED_DECAY];
        matrix_set(gradient, 0, i, 0);
        if (!rates.moves)
            continue;
        progress += g * (matrix_get(initial, 0, i) - weight);
        decay_and_add(&call->out[1], i, first, first * rates.distance * g);
        decay_and_add(&call->out[2], i, second, second * pow(rates.distance * g, 2));
        total += fabs(decay_and_add(&call->out[3], i, s[UPDATE_ONE_MINUS_BETA3], rates.sum_rate * g));
    }
    prodigy_update_scalars(call, progress, total);
}

void reference_prodigy_step(const OpCall *call) {
    const float *s = update_settings(call), *scalars = call->in[1].data;
    double step = scalars[PRODIGY_STEP], epsilon = (double)scalars[PRODIGY_DISTANCE] * s[UPDATE_EPSILON];
    for (int64_t i = 0; step != 0 && i < call->out[0].cols; i++)
        decay_and_add(&call->out[0], i, step * s[UPDATE_WEIGHT_DECAY],
                      -step * matrix_get(&call->in[2], 0, i) /
                          (sqrt(matrix_get(&call->in[3], 0, i)) + epsilon));
}

void reference_clip_values(const OpCall *call) {
    double limit = update_value_limit(call);
    for (int64_t i = 0; !update_is_skipped(call) && i < call->out[0].cols; i++)
        matrix_set(&call->out[0], 0, i, fmax(-limit, fmin(limit, matrix_get(&call->out[0], 0, i))));
}

void reference_average(const OpCall *call) {
    double share = update_settings(call)[UPDATE_AVERAGE_SHARE];
    for (int64_t i = 0; !update_is_skipped(call) && i < call->out[0].cols; i++)
        decay_and_add(&call->out[0], i, share, share * matrix_get(&call->in[2], 0, i));
}
