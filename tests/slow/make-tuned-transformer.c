// make-tuned-transformer MODEL OUT: writes the model's transformer as a diffusers folder, with noise added to
// every tensor. The difference has a flat spectrum, which is the slowest case for `dit-lora extract`.
#include "base/files.h"
#include "base/memory.h"
#include "base/random.h"
#include "model_files/model_folder.h"
#include "model_files/source.h"

#include <stdio.h>

// Each piece takes its noise from a random place in one pool, since drawing it all would take minutes.
enum { POOL = 1 << 24, PIECE = 1021, PIECES_READ = 256 };

static bool append_tuned(TensorWriter *writer, const TensorInfo *tensor, const float *noise, Random *random,
                         Error *error) {
    AUTO_FREE float *values = NEW(float, PIECE *PIECES_READ);
    bool ok = true;
    for (int64_t first = 0, count; ok && first < tensor->count; first += count) {
        count = min_i64((int64_t)PIECE * PIECES_READ, tensor->count - first);
        ok = tensor_read(tensor, first, count, values, DTYPE_F32, error);
        for (int64_t start = 0; start < count; start += PIECE) {
            const float *own = noise + random_below(random, POOL - PIECE);
            int64_t length = min_i64(PIECE, count - start);
#pragma omp simd
            for (int64_t i = 0; i < length; i++)
                values[start + i] += 0.002F * own[i];
        }
        ok = ok && tensor_writer_append(writer, values, DTYPE_F32, count, error);
    }
    return ok;
}

static bool write_tuned(const TensorFiles *weights, const char *folder, Error *error) {
    AUTO_FREE char *path = path_join(folder, MODEL_WEIGHTS_FILE);
    AUTO_FREE float *noise = NEW(float, POOL);
    Random random = random_stream(1, RANDOM_BENCHMARK, 0);
    random_fill_normal(&random, noise, POOL);
    TensorWriter *writer = tensor_writer_new(path);
    for (int64_t i = 0; i < tensor_files_count(weights); i++) {
        const TensorInfo *tensor = tensor_files_at(weights, i);
        tensor_writer_declare(writer, tensor->name, tensor->type, tensor->rank, tensor->shape);
    }
    bool ok = true;
    for (int64_t i = 0; ok && i < tensor_files_count(weights); i++)
        ok = append_tuned(writer, tensor_files_at(weights, i), noise, &random, error);
    ok = ok && tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: make-tuned-transformer MODEL OUT\n", stderr);
        return STATUS_USAGE;
    }
    ModelSource *model;
    const JsonFile *config;
    const TensorFiles *weights;
    Error error;
    bool ok = model_source_open(&(ModelOptions){.model = argv[1]}, &model, &error) &&
              model_source_config(model, "transformer", &config, &error) &&
              model_source_tensors(model, "transformer", &weights, &error) &&
              directory_create(argv[2], &error) && write_tuned(weights, argv[2], &error) &&
              model_folder_save_config(argv[2], config, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    model_source_close(model);
    return ok ? STATUS_DONE : STATUS_FAILED;
}
