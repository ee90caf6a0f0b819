// make-random-transformer FOLDER: writes random weights beside a transformer's config.json, of any size.
#include "base/files.h"
#include "base/memory.h"
#include "models/transformer.h"

#include <stdio.h>

// Building the graphs names every weight.
static WeightStore *list_weights(const TransformerConfig *config) {
    WeightStore *store = weights_create();
    Graph *g = graph_create(store, "transformer", DTYPE_F32);
    transformer_velocity(g, config, (PassShape){1, 1, .width_px = TOKEN_PX, .height_px = TOKEN_PX},
                         MODULATION_IN_PASS);
    graph_destroy(g);
    return store;
}

static bool write_weights(const WeightStore *store, const char *path, Error *error) {
    TensorWriter *writer = tensor_writer_new(path);
    for (int w = 0; w < store->count; w++) {
        const Weight *weight = &store->weights[w];
        for (const WeightPart *part = weight->parts; part < weight->parts + weight->part_count; part++)
            tensor_writer_declare(writer, part->name, DTYPE_BF16, weight->layout == LAYOUT_VECTOR ? 1 : 2,
                                  (int64_t[]){part->rows, weight->cols});
    }
    bool ok = true;
    for (int w = 0; ok && w < store->count; w++) {
        int64_t count = store->weights[w].rows * store->weights[w].cols;
        float *values = NEW(float, count);
        ok = weights_read(store, w, 0, count, values, DTYPE_F32, 1, error) &&
             tensor_writer_append(writer, values, DTYPE_F32, count, error);
        free(values);
    }
    ok = ok && tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 2)
        return STATUS_USAGE;
    Error error;
    JsonFile file = {0};
    TransformerConfig config;
    char *config_path = path_join(argv[1], "config.json"),
         *path = path_join(argv[1], "diffusion_pytorch_model.safetensors");
    bool ok = json_file_load(config_path, &file, &error) && transformer_config_read(&file, &config, &error);
    WeightStore *store = ok ? list_weights(&config) : NULL;
    ok = ok && write_weights(store, path, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    weights_destroy(store);
    json_file_close(&file);
    free(config_path);
    free(path);
    return !ok;
}
