// Models: a single file's tensors and their views, and a folder's index and configs.
#include "base/memory.h"
#include "model_files/source.h"
#include "models/transformer.h"
#include "models/vae/vae.h"

#include "tests/fuzz/support.h"

// A view of a tensor stays within its file.
static void read_ends(const TensorInfo *tensor) {
    Error error = {0};
    float values[40];
    int64_t count = min_i64(COUNT_OF(values), tensor->count);
    if (tensor->has_type && dtype_is_floating(tensor->type))
        fuzz_require(tensor_read(tensor, 0, count, values, DTYPE_F32, &error) &&
                         tensor_read(tensor, tensor->count - count, count, values, DTYPE_F32, &error),
                     "a view can be read");
}

static void read_part(ModelSource *source, const char *name) {
    Error error = {0};
    const JsonFile *config;
    const TensorFiles *tensors;
    if (fuzz_check(model_source_tensors(source, name, &tensors, &error), &error))
        for (int64_t i = 0; i < tensor_files_count(tensors); i++)
            read_ends(tensor_files_at(tensors, i));
    if (!fuzz_check(model_source_config(source, name, &config, &error), &error))
        return;
    if (!strcmp(name, "transformer"))
        fuzz_check(transformer_config_read(config, &(TransformerConfig){0}, &error), &error);
    if (!strcmp(name, "vae"))
        fuzz_check(
            vae_builders[model_source_family(source)->vae].read_config(config, &(VaeConfig){0}, &error),
            &error);
}

// An input that starts with { is a single file's header.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bool is_file = size > 0 && data[0] == '{';
    if (is_file)
        fuzz_write_tensors("m.safetensors", data, size);
    else
        fuzz_unpack(data, size,
                    (const char *[]){"m/model_index.json", "m/transformer/config.json", "m/vae/config.json",
                                     "m/transformer/diffusion_pytorch_model.safetensors.index.json", NULL});
    Error error = {0};
    ModelSource *source = NULL;
    if (fuzz_check(
            model_source_open(&(ModelOptions){.model = is_file ? "./m.safetensors" : "./m"}, &source, &error),
            &error)) {
        read_part(source, "transformer");
        read_part(source, "vae");
        for (const FamilyEncoder *encoder = model_source_family(source)->encoders; encoder->folder; encoder++)
            if (model_source_component(source, encoder->part))
                read_part(source, encoder->folder);
    }
    model_source_close(source);
    return 0;
}
