#include "adapters/files/convert.h"

#include "adapters/files/metadata.h"
#include "adapters/files/write.h"
#include "base/memory.h"

typedef struct {
    const LoraFile *file;
    double strength;
} Scaled;

static bool read_stored(const void *context, int number, LoraPart part, float *values, Error *error) {
    const Scaled *scaled = context;
    const LoraFileLayer *layer = &scaled->file->layers[number];
    return lora_file_read(layer, part, scaled->strength, values, part == LORA_A ? layer->inputs : layer->rank,
                          error);
}

static bool describe_layer(const LoraFile *file, int number, LoraShape *shape, Error *error) {
    const LoraFileLayer *layer = &file->layers[number];
    int64_t count = layer->rank * layer->inputs;
    float *a = NEW(float, count);
    bool ok = lora_file_read(layer, LORA_A, 1, a, layer->inputs, error);
    *shape = (LoraShape){layer->module, layer->inputs,        layer->outputs,
                         layer->rank,   layer->has_magnitude, hash_bytes(a, count * (int64_t)sizeof *a)};
    free(a);
    return ok;
}

static bool check_layout(const LoraFile *file, LoraLayout layout, Publisher publisher, Error *error) {
    const char *source = tensor_files_label(file->tensors);
    for (int i = 0; file->is_dora && i < file->layer_count; i++)
        if (!file->layers[i].has_magnitude)
            return fail(
                error,
                "%s is a DoRA in some layers only, and diffusers would take %s for one too; make a whole "
                "model of it with `dit-lora merge`",
                source, file->layers[i].module);
    if (layout == LORA_KOHYA && file->is_dora)
        return fail(error,
                    "%s is a DoRA, which ComfyUI computes differently and diffusers drops from a kohya file; "
                    "make a whole model of it with `dit-lora merge`",
                    source);
    if (layout == LORA_KOHYA && publisher == PUBLISHER_ANY)
        return fail_usage(error, "%s does not show whether it is for FLUX.1 or SD3; say so with --model",
                          source);
    return true;
}

bool lora_convert(const LoraFile *file, LoraLayout layout, Publisher publisher, DType type, double strength,
                  const char *path, Error *error) {
    if (!lora_file_check_scales_outputs(file, error) || !check_layout(file, layout, publisher, error))
        return false;
    LoraShape *shapes = NEW(LoraShape, file->layer_count);
    LoraContents contents = {shapes, file->layer_count, read_stored, &(Scaled){file, strength}};
    LoraFormat format = {layout, publisher, type, lora_portable_metadata(file)};
    bool ok = true;
    for (int i = 0; ok && i < file->layer_count; i++)
        ok = describe_layer(file, i, &shapes[i], error);
    for (int i = 0; ok && layout == LORA_KOHYA && i < file->layer_count; i++)
        if (lora_warn_of_kohya_layer(publisher, shapes[i].module))
            break;
    ok = ok && lora_write(path, &contents, &format, error);
    json_decref(format.metadata);
    free(shapes);
    return ok;
}
