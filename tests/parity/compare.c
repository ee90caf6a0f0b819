// Compares what a tool wrote with the peer's values, by relative L2 error.
//
//     parity-compare full|half|fp16 EXPECTED.safetensors ACTUAL.safetensors
//
// `full` is for an fp32 run, and checks every tensor of EXPECTED. `half` is for a 16-bit step, and checks the
// prediction and the joined gradients against PyTorch's own bf16 errors, which EXPECTED's metadata holds.
// `fp16` has three more bits, and an eighth of those limits; for a picture it is `full` with a wider limit.
// A tensor whose name is in that metadata is stored folded, and the entry is its shape.
// It prints the errors on one line, and exits 1 if any is over its limit.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "safetensors/safetensors.h"

static const double VALUE_LIMIT = 1e-4, GRADIENT_LIMIT = 1e-3, BF16_MARGIN = 1.5;
static const double FP16_MARGIN = 1.5 / 8, FP16_PICTURE_LIMIT = 5e-3;

// Sums of squares, which add up over tensors.
typedef struct {
    double difference, expected;
} Squares;

// Over the tensors whose names start alike.
typedef struct {
    double joined, worst;
    const char *worst_name;
} Errors;

static double relative_error(Squares squares) {
    if (squares.difference == 0)
        return 0;
    double error = sqrt(squares.difference / squares.expected);
    return isnan(error) ? INFINITY : error;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

// A step's gradients are too large to store, so each element is added, with a random sign, to a
// random one of a few sums (a count sketch). That keeps the L2 norms of a tensor and of its error, to about
// 10% with 64 sums, and the error of a single element exactly.
static void fold(double value, int64_t index, double *sums, int64_t count) {
    uint32_t bits = (uint32_t)index;
    for (int i = 0; i < 3; i++)
        bits = (bits ^ bits >> 16) * 0x45d9f3bU;
    sums[(bits >> 16) % count] += bits >> 31 ? -value : value;
}

// Adds `sign` times the tensor PREFIX + NAME to `sums`. It must have the type of `like`, and its shape unless
// it is to be folded from `whole_shape`.
static bool add_tensor(const TensorFiles *file, const char *prefix, const char *name, const TensorInfo *like,
                       const char *whole_shape, double sign, double *sums, Error *error) {
    char full_name[512];
    snprintf(full_name, sizeof full_name, "%s%s", prefix, name);
    const TensorInfo *tensor = tensor_files_find(file, full_name);
    ShapeText own_shape = format_shape(like->rank, like->shape);
    const char *shape = whole_shape ? whole_shape : own_shape.text;
    if (!tensor || strcmp(format_shape(tensor->rank, tensor->shape).text, shape) != 0 ||
        strcmp(tensor->stored_type, like->stored_type) != 0)
        return fail(error, "%s has no %s of %s %s", tensor_files_label(file), full_name, like->stored_type,
                    shape);
    union Element {
        float real;
        int32_t id;
    } *values = NEW(union Element, tensor->count);
    bool is_ids = tensor->type == DTYPE_I32;
    bool ok = tensor_read(tensor, 0, tensor->count, values, is_ids ? DTYPE_I32 : DTYPE_F32, error);
    for (int64_t i = 0; ok && i < tensor->count; i++) {
        double value = sign * (is_ids ? (double)values[i].id : values[i].real);
        if (whole_shape)
            fold(value, i, sums, like->count);
        else
            sums[i] += value;
    }
    free(values);
    return ok;
}

// The peer's `update.NAME` is the tool's `updated.NAME` less its `param.NAME`.
static bool add_actual(const TensorFiles *actual, const TensorInfo *like, const char *whole_shape,
                       double *sums, Error *error) {
    if (!starts_with(like->name, "update."))
        return add_tensor(actual, "", like->name, like, whole_shape, 1, sums, error);
    const char *name = like->name + strlen("update.");
    return add_tensor(actual, "updated.", name, like, whole_shape, 1, sums, error) &&
           add_tensor(actual, "param.", name, like, whole_shape, -1, sums, error);
}

static bool measure_tensor(const TensorFiles *expected, const TensorFiles *actual, const TensorInfo *tensor,
                           Squares *squares, Error *error) {
    double *wanted = NEW(double, tensor->count), *found = NEW(double, tensor->count);
    bool ok = add_tensor(expected, "", tensor->name, tensor, NULL, 1, wanted, error) &&
              add_actual(actual, tensor, tensor_files_metadata(expected, tensor->name), found, error);
    *squares = (Squares){0};
    for (int64_t i = 0; ok && i < tensor->count; i++) {
        squares->difference += (found[i] - wanted[i]) * (found[i] - wanted[i]);
        squares->expected += wanted[i] * wanted[i];
    }
    free(wanted);
    free(found);
    return ok;
}

// A group is a tensor's whole name, or with a final dot the start of several.
static bool in_group(const char *name, const char *group) {
    return group[strlen(group) - 1] == '.' ? starts_with(name, group) : strcmp(name, group) == 0;
}

static bool measure_group(const TensorFiles *expected, const TensorFiles *actual, const char *group,
                          Errors *errors, Error *error) {
    Squares joined = {0};
    *errors = (Errors){0};
    for (int64_t i = 0; i < tensor_files_count(expected); i++) {
        const TensorInfo *tensor = tensor_files_at(expected, i);
        if (!in_group(tensor->name, group))
            continue;
        Squares squares;
        if (!measure_tensor(expected, actual, tensor, &squares, error))
            return false;
        joined.difference += squares.difference;
        joined.expected += squares.expected;
        if (relative_error(squares) >= errors->worst)
            *errors = (Errors){.worst = relative_error(squares), .worst_name = tensor->name};
    }
    errors->joined = relative_error(joined);
    return errors->worst_name || fail(error, "%s has no %s", tensor_files_label(expected), group);
}

static bool compare_full(const TensorFiles *expected, const TensorFiles *actual, double value_limit,
                         Error *error) {
    if (tensor_files_count(expected) == 0)
        return fail(error, "%s has no tensors", tensor_files_label(expected));
    bool ok = true;
    char group[64] = "";
    for (int64_t i = 0; i < tensor_files_count(expected); i++) {
        const char *name = tensor_files_at(expected, i)->name;
        if (i > 0 && in_group(name, group))
            continue;
        int stem = (int)strcspn(name, ".");
        snprintf(group, sizeof group, "%.*s", stem + 1, name);
        Errors errors;
        if (!measure_group(expected, actual, group, &errors, error))
            return false;
        bool is_of_weights = name[stem] && !starts_with(name, "reference");
        double limit = strstr(group, "_ids") ? 0 : is_of_weights ? GRADIENT_LIMIT : value_limit;
        printf("%.*s %.1e  ", stem, name, errors.worst);
        if (errors.worst > limit)
            ok = fail(error, "%s is off by %.2e; the limit is %g", errors.worst_name, errors.worst, limit);
    }
    return ok;
}

static bool compare_half(const TensorFiles *expected, const TensorFiles *actual, double margin,
                         Error *error) {
    static const struct {
        const char *label, *group, *key;
    } CHECKS[] = {{"prediction", "prediction", "bf16_prediction_error"},
                  {"gradients", "grad.", "bf16_gradient_error"}};
    bool ok = true;
    for (int i = 0; i < COUNT_OF(CHECKS); i++) {
        const char *stored = tensor_files_metadata(expected, CHECKS[i].key);
        if (!stored)
            return fail(error, "%s has no %s", tensor_files_label(expected), CHECKS[i].key);
        Errors errors;
        if (!measure_group(expected, actual, CHECKS[i].group, &errors, error))
            return false;
        double ratio = errors.joined / strtod(stored, NULL);
        printf("%s %.1e (%.2f of PyTorch's in bf16)  ", CHECKS[i].label, errors.joined, ratio);
        if (!(ratio <= margin))
            ok = fail(error, "the error of the %s is over %g times PyTorch's", CHECKS[i].label, margin);
    }
    return ok;
}

static bool compare(const char *kind, const TensorFiles *expected, const TensorFiles *actual, Error *error) {
    if (strcmp(kind, "full") == 0)
        return compare_full(expected, actual, VALUE_LIMIT, error);
    if (strcmp(kind, "half") == 0)
        return compare_half(expected, actual, BF16_MARGIN, error);
    return tensor_files_find(expected, "pixels") ? compare_full(expected, actual, FP16_PICTURE_LIMIT, error)
                                                 : compare_half(expected, actual, FP16_MARGIN, error);
}

int main(int argc, char **argv) {
    if (argc != 4 ||
        (strcmp(argv[1], "full") != 0 && strcmp(argv[1], "half") != 0 && strcmp(argv[1], "fp16") != 0)) {
        fputs("usage: parity-compare full|half|fp16 EXPECTED.safetensors ACTUAL.safetensors\n", stderr);
        return STATUS_USAGE;
    }
    Error error;
    TensorFiles *expected = NULL, *actual = NULL;
    bool ok = tensor_files_open(argv[2], &expected, &error) && tensor_files_open(argv[3], &actual, &error) &&
              compare(argv[1], expected, actual, &error);
    puts(ok ? "" : error.message);
    tensor_files_close(expected);
    tensor_files_close(actual);
    return ok ? STATUS_DONE : STATUS_FAILED;
}
