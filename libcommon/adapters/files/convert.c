#include "adapters/files/convert.h"

#include "adapters/files/metadata.h"
#include "adapters/files/write.h"
#include "base/memory.h"

typedef struct {
    const AdapterFile *file;
    double strength;
} Scaled;

static bool read_stored(const void *context, int number, AdapterPart part, float *values, Error *error) {
    const Scaled *scaled = context;
    const AdapterFileLayer *layer = &scaled->file->layers[number];
    return adapter_file_read(layer, part, scaled->strength, values,
                             part == LORA_A ? layer->inputs : layer->rank, error);
}

static bool describe_layer(const AdapterFile *file, int number, AdapterShape *shape, Error *error) {
    const AdapterFileLayer *layer = &file->layers[number];
    int64_t count = layer->rank * layer->inputs;
    float *a = NEW(float, count);
    bool ok = adapter_file_read(layer, LORA_A, 1, a, layer->inputs, error);
    *shape = (AdapterShape){layer->module, layer->inputs,        layer->outputs,
                            layer->rank,   layer->has_magnitude, hash_bytes(a, count * (int64_t)sizeof *a)};
    free(a);
    return ok;
}

static bool check_layout(const AdapterFile *file, AdapterLayout layout, Publisher publisher, Error *error) {
    const char *source = tensor_files_label(file->tensors);
    for (int i = 0; file->is_dora && i < file->layer_count; i++)
        if (!file->layers[i].has_magnitude)
            return fail(
                error,
                "%s is a DoRA in some layers only, and diffusers would take %s for one too; make a whole "
                "model of it with `dit-lora merge`",
                source, file->layers[i].module);
    if (layout == LAYOUT_KOHYA && file->is_dora)
        return fail(error,
                    "%s is a DoRA, which ComfyUI computes differently and diffusers drops from a kohya file; "
                    "make a whole model of it with `dit-lora merge`",
                    source);
    if (layout == LAYOUT_KOHYA && publisher == PUBLISHER_ANY)
        return fail_usage(error, "%s does not show whether it is for FLUX.1 or SD3; say so with --model",
                          source);
    return true;
}

bool adapter_convert(const AdapterFile *file, AdapterLayout layout, Publisher publisher, DType type,
                     double strength, const char *path, Error *error) {
    if (!adapter_file_check_scales_outputs(file, error) || !check_layout(file, layout, publisher, error))
        return false;
    AdapterShape *shapes = NEW(AdapterShape, file->layer_count);
    AdapterContents contents = {shapes, file->layer_count, read_stored, &(Scaled){file, strength}};
    AdapterFormat format = {layout, publisher, type, adapter_portable_metadata(file)};
    bool ok = true;
    for (int i = 0; ok && i < file->layer_count; i++)
        ok = describe_layer(file, i, &shapes[i], error);
    for (int i = 0; ok && layout == LAYOUT_KOHYA && i < file->layer_count; i++)
        if (adapter_warn_of_kohya_layer(publisher, shapes[i].module))
            break;
    ok = ok && adapter_write(path, &contents, &format, error);
    json_decref(format.metadata);
    free(shapes);
    return ok;
}
