// make-stand-ins FOLDER: writes what the main job takes from the reference data, for a machine that lacks it.
// That is images/photos/, with drawn pictures, and models/, with FLUX.1-dev's configs and tensor lists and
// the demo model's tokenizers. Run it from the top of the tree.
#include "base/files.h"
#include "base/memory.h"
#include "image/image.h"
#include "models/builtin.h"
#include "models/encoders/encoder.h"
#include "models/transformer.h"
#include "models/vae/vae.h"

#include <math.h>
#include <stdio.h>

// At 1024 px: a whole number of cuDNN's tiles, half of one over, and other remainders.
static const int photo_sizes[][2] = {{512, 512}, {640, 640}, {400, 300}, {300, 400}, {600, 400}, {448, 172}};
enum { SIDE_PX = 64, TOKENS = 8 };

static bool write_photo(const char *folder, int number, Error *error) {
    Image image = image_new(photo_sizes[number][0], photo_sizes[number][1]);
    uint8_t *level = image.pixels;
    for (int y = 0; y < image.height; y++)
        for (int x = 0; x < image.width; x++)
            for (int channel = 1; channel <= 3; channel++)
                *level++ = (uint8_t)(128 + 100 * sin(0.02 * channel * x + number) * cos(0.05 * y / channel));
    char *photos = path_join(folder, "images/photos"),
         *path = string_format("%s/waves-%d.png", photos, number);
    bool ok = directory_create(photos, error) && image_write_png(&image, path, error);
    free(path);
    free(photos);
    image_free(&image);
    return ok;
}

// Each of these builds a graph, which names its weights.

static bool build_transformer(Graph *g, const JsonFile *file, Error *error) {
    TransformerConfig config;
    if (!transformer_config_read(file, &config, error))
        return false;
    transformer_velocity(g, &config, (PassShape){1, 1, .width_px = TOKEN_PX, .height_px = TOKEN_PX},
                         MODULATION_IN_PASS);
    return true;
}

static bool build_vae_encoder(Graph *g, const JsonFile *file, Error *error) {
    VaeConfig config;
    if (!vae_config_read(file, &config, error))
        return false;
    vae_build_encoder(g, &config, SIDE_PX, SIDE_PX);
    return true;
}

static bool build_vae_decoder(Graph *g, const JsonFile *file, Error *error) {
    VaeConfig config;
    if (!vae_config_read(file, &config, error))
        return false;
    vae_build_decoder(g, &config, SIDE_PX, SIDE_PX);
    return true;
}

static bool build_clip(Graph *g, const JsonFile *file, Error *error) {
    EncoderConfig config;
    if (!clip_builder.read_config(file, &config, error))
        return false;
    clip_builder.build(g, &config, TOKENS, OUTPUT_POOLED);
    return true;
}

static bool build_t5(Graph *g, const JsonFile *file, Error *error) {
    EncoderConfig config;
    if (!t5_builder.read_config(file, &config, error))
        return false;
    t5_builder.build(g, &config, TOKENS, OUTPUT_STATES);
    return true;
}

static const struct {
    const char *name, *config;
    bool (*builders[3])(Graph *g, const JsonFile *file, Error *error); // up to a NULL
} components[] = {{"transformer", "config.json", {build_transformer}},
                  {"vae", "config.json", {build_vae_encoder, build_vae_decoder}},
                  {"text_encoder", "config.json", {build_clip}},
                  {"text_encoder_2", "config.json", {build_t5}},
                  {"scheduler", "scheduler_config.json", {NULL}}};

static bool write_list(const WeightStore *store, const char *path, Error *error) {
    char *text = string_copy("name\tdtype\tshape\n");
    for (int w = 0; w < store->count; w++) {
        const Weight *weight = &store->weights[w];
        for (const WeightPart *part = weight->parts; part < weight->parts + weight->part_count; part++) {
            string_append(&text, "%s\tBF16\t%lld", part->name, (long long)part->rows);
            if (weight->layout == LAYOUT_CONV)
                string_append(&text, ",%lld,3,3", (long long)weight->cols / CONV_TAPS);
            else if (weight->layout == LAYOUT_MATRIX)
                string_append(&text, ",%lld", (long long)weight->cols);
            string_append(&text, "\n");
        }
    }
    bool ok = file_write_atomic(path, text, (int64_t)strlen(text), error);
    free(text);
    return ok;
}

static bool write_component(const char *folder, const json_t *model, int index, Error *error) {
    char *own = string_format("%s/models/flux1-dev/%s", folder, components[index].name);
    char *config_path = path_join(own, components[index].config), *list_path = path_join(own, "tensors.tsv");
    char *text = json_to_text(json_object_get(model, components[index].name), true);
    bool ok =
        directory_create(own, error) && file_write_atomic(config_path, text, (int64_t)strlen(text), error);
    JsonFile config = {0};
    WeightStore *store = weights_create();
    ok = ok && json_file_load(config_path, &config, error);
    for (int i = 0; ok && components[index].builders[i]; i++) {
        Graph *g = graph_create(store, components[index].name, DTYPE_F32);
        ok = components[index].builders[i](g, &config, error);
        graph_destroy(g);
    }
    ok = ok && (!store->count || write_list(store, list_path, error));
    weights_destroy(store);
    json_file_close(&config);
    free(text);
    free(list_path);
    free(config_path);
    free(own);
    return ok;
}

// The tiny tokenizers' ids lie within the real vocabularies.
static const char *const copies[][2] = {{"model_index.json", "flux1-dev"},
                                        {"tokenizer/vocab.json", "tokenizers/clip-l"},
                                        {"tokenizer/merges.txt", "tokenizers/clip-l"},
                                        {"tokenizer/tokenizer_config.json", "tokenizers/clip-l"},
                                        {"tokenizer/special_tokens_map.json", "tokenizers/clip-l"},
                                        {"tokenizer_2/special_tokens_map.json", "tokenizers/t5"},
                                        {"tokenizer_2/tokenizer.json", "tokenizers/t5-flux"},
                                        {"tokenizer_2/tokenizer_config.json", "tokenizers/t5-flux"}};

static bool copy_from_demo(const char *folder, int index, Error *error) {
    char *from = path_join("tests/data/tiny-flux", copies[index][0]);
    char *parent = string_format("%s/models/%s", folder, copies[index][1]),
         *to = path_join(parent, path_name(from));
    bool ok = directory_create(parent, error) && file_copy(from, to, error);
    free(to);
    free(parent);
    free(from);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 2)
        return STATUS_USAGE;
    Error error;
    json_t *model = builtin_model_by_name("flux1-dev");
    bool ok = true;
    for (int i = 0; ok && i < COUNT_OF(components); i++)
        ok = write_component(argv[1], model, i, &error);
    for (int i = 0; ok && i < COUNT_OF(copies); i++)
        ok = copy_from_demo(argv[1], i, &error);
    for (int i = 0; ok && i < COUNT_OF(photo_sizes); i++)
        ok = write_photo(argv[1], i, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    json_decref(model);
    return !ok;
}
