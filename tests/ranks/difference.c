// Prints the relative L2 difference between two files' tensors whose names start with PREFIX, all taken
// together.
//
//     tensor-difference LIMIT PREFIX EXPECTED ACTUAL [DUMP]
//
// With a --dump-step file, it is relative to how far EXPECTED has moved from that file's `param.` tensors.
// It exits 1 if the difference is over LIMIT, or if EXPECTED is all zero.
#include "base/memory.h"
#include "safetensors/safetensors.h"

#include <math.h>
#include <stdio.h>

enum { EXPECTED, ACTUAL, START, FILES };

typedef struct {
    double difference, expected;
} Squares;

static bool add_squares(TensorFiles *const *files, const TensorInfo *like, const char *stem, Squares *squares,
                        Error *error) {
    float *values = NEW(float, FILES * like->count);
    char *start_name = string_format("param.%s", stem);
    bool ok = true;
    for (int i = 0; ok && i < FILES && files[i]; i++) {
        const TensorInfo *tensor;
        ok = tensor_files_require(files[i], i == START ? start_name : like->name, like->rank, like->shape,
                                  &tensor, error) &&
             tensor_read(tensor, 0, like->count, values + i * like->count, DTYPE_F32, error);
    }
    for (int64_t i = 0; i < like->count; i++) {
        squares->difference += pow((double)values[i] - values[ACTUAL * like->count + i], 2);
        squares->expected += pow((double)values[i] - values[START * like->count + i], 2);
    }
    free(start_name);
    free(values);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 5 && argc != 6) {
        fputs("usage: tensor-difference LIMIT PREFIX EXPECTED ACTUAL [DUMP]\n", stderr);
        return STATUS_USAGE;
    }
    const char *prefix = argv[2];
    TensorFiles *files[FILES] = {0};
    Squares squares = {0};
    Error error;
    bool ok = true;
    for (int i = 0; ok && 3 + i < argc; i++)
        ok = tensor_files_open(argv[3 + i], &files[i], &error);
    for (int64_t i = 0; ok && i < tensor_files_count(files[EXPECTED]); i++) {
        const TensorInfo *tensor = tensor_files_at(files[EXPECTED], i);
        if (strncmp(tensor->name, prefix, strlen(prefix)) == 0)
            ok = add_squares(files, tensor, tensor->name + strlen(prefix), &squares, &error);
    }
    double difference = sqrt(squares.difference / squares.expected);
    if (ok)
        printf("%s* differs by %.1e\n", prefix, difference);
    else
        puts(error.message);
    for (int i = 0; i < FILES; i++)
        tensor_files_close(files[i]);
    return ok && difference <= strtod(argv[1], NULL) ? STATUS_DONE : STATUS_FAILED;
}
