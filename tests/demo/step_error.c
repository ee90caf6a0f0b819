// Compares two files of dit-train --dump-step, and prints a line of JSON: the relative errors of the
// prediction and of the joined gradient, the gradient's cosine, and the least cosine of any one tensor's
// gradient.
//
//     step-error EXPECTED FOUND
#include "base/memory.h"
#include "safetensors/safetensors.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    double expected, found, product; // sums of squares and of products
} Sums;

static double cosine(Sums s) {
    return s.product / sqrt(s.expected * s.found);
}

static double relative_error(Sums s) {
    return sqrt(fmax(0, s.expected + s.found - 2 * s.product) / s.expected);
}

static bool sum_tensor(const TensorInfo *expected, const TensorFiles *other, Sums *sums, Error *error) {
    const TensorInfo *found;
    int64_t count = expected->count;
    float *a = NEW(float, 2 * count), *b = a + count;
    bool ok = tensor_files_require(other, expected->name, expected->rank, expected->shape, &found, error) &&
              tensor_read(expected, 0, count, a, DTYPE_F32, error) &&
              tensor_read(found, 0, count, b, DTYPE_F32, error);
    *sums = (Sums){0};
    for (int64_t i = 0; i < count; i++) {
        sums->expected += (double)a[i] * a[i];
        sums->found += (double)b[i] * b[i];
        sums->product += (double)a[i] * b[i];
    }
    free(a);
    return ok;
}

static bool compare(const TensorFiles *expected, const TensorFiles *found, Error *error) {
    Sums prediction = {0}, joined = {0}, own;
    double least = 1;
    for (int64_t i = 0; i < tensor_files_count(expected); i++) {
        const TensorInfo *tensor = tensor_files_at(expected, i);
        if (strcmp(tensor->name, "prediction") == 0 && !sum_tensor(tensor, found, &prediction, error))
            return false;
        if (strncmp(tensor->name, "grad.", strlen("grad.")) != 0)
            continue;
        if (!sum_tensor(tensor, found, &own, error))
            return false;
        joined =
            (Sums){joined.expected + own.expected, joined.found + own.found, joined.product + own.product};
        least = own.expected > 0 ? fmin(least, cosine(own)) : least;
    }
    if (!isfinite(cosine(joined) + relative_error(prediction)))
        return fail(error, "a prediction or a gradient is absent, zero or not finite");
    printf(
        "{\"prediction_error\": %.3g, \"gradient_error\": %.3g, \"cosine\": %.5f, \"least_cosine\": %.5f}\n",
        relative_error(prediction), relative_error(joined), cosine(joined), least);
    return true;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("usage: step-error EXPECTED FOUND\n", stderr);
        return STATUS_USAGE;
    }
    Error error;
    TensorFiles *expected = NULL, *found = NULL;
    bool ok = tensor_files_open(argv[1], &expected, &error) && tensor_files_open(argv[2], &found, &error) &&
              compare(expected, found, &error);
    if (!ok)
        (void)fprintf(stderr, "step-error: %s\n", error.message);
    tensor_files_close(expected);
    tensor_files_close(found);
    return ok ? STATUS_DONE : STATUS_FAILED;
}
