// Copies a FLUX.1 transformer's weights, and gives its blocks outlier channels without changing what it
// computes. The modulation amplifies two channels of every layer's input, and of the gradient for every
// branch's output, and the weights that meet them shrink to match.
//
//     add-outliers FROM.safetensors TO.safetensors
#include "base/memory.h"
#include "safetensors/safetensors.h"

#include <fnmatch.h>
#include <stdio.h>

enum { FACTOR = 128, SCALE = 1, MODULATION_VECTORS = 3 };

static bool is_outlier(int64_t channel) {
    return channel == 5 || channel == 77;
}

static bool matches(const TensorInfo *tensor, const char *pattern) {
    return fnmatch(pattern, tensor->name, FNM_EXTMATCH) == 0;
}

static void add_outliers(const TensorInfo *tensor, int64_t width, float *values) {
    bool modulates = matches(tensor, "*blocks.*.norm*.linear.*");
    bool reads = matches(tensor, "*blocks.*.@(to_[qkv]|add_[qkv]_proj|net.0.proj|proj_mlp).weight");
    bool writes = matches(tensor, "*blocks.*.@(to_out.0|to_add_out|net.2|proj_out).*");
    int64_t cols = tensor->count / tensor->shape[0];
    for (int64_t i = 0; i < tensor->count; i++) {
        int64_t row = i / cols;
        // A scale counts from 1.
        float offset = tensor->rank == 1 && row / width % MODULATION_VECTORS == SCALE ? 1 : 0;
        if (modulates && is_outlier(row % width))
            values[i] = (values[i] + offset) * FACTOR - offset;
        else if ((reads && is_outlier(i % cols)) || (writes && is_outlier(row)))
            values[i] /= FACTOR;
    }
}

static bool copy(const TensorFiles *files, TensorWriter *writer, Error *error) {
    const TensorInfo *embedder = tensor_files_find(files, "x_embedder.bias");
    if (!embedder)
        return fail(error, "%s is not a FLUX.1 transformer", tensor_files_label(files));
    for (int64_t i = 0; i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        tensor_writer_declare(writer, tensor->name, DTYPE_F32, tensor->rank, tensor->shape);
    }
    bool ok = true;
    for (int64_t i = 0; ok && i < tensor_files_count(files); i++) {
        const TensorInfo *tensor = tensor_files_at(files, i);
        float *values = NEW(float, tensor->count);
        ok = tensor_read(tensor, 0, tensor->count, values, DTYPE_F32, error);
        add_outliers(tensor, embedder->count, values);
        ok = ok && tensor_writer_append(writer, values, DTYPE_F32, tensor->count, error);
        free(values);
    }
    return ok && tensor_writer_commit(writer, error);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("usage: add-outliers FROM.safetensors TO.safetensors\n", stderr);
        return STATUS_USAGE;
    }
    Error error;
    TensorFiles *files = NULL;
    TensorWriter *writer = tensor_writer_new(argv[2]);
    bool ok = tensor_files_open(argv[1], &files, &error) && copy(files, writer, &error);
    if (!ok)
        (void)fprintf(stderr, "add-outliers: %s\n", error.message);
    tensor_writer_close(writer);
    tensor_files_close(files);
    return ok ? STATUS_DONE : STATUS_FAILED;
}
