// diffusers' layout: the parts under their trained names, with PEFT's config in the metadata.
#include "adapters/files/layouts.h"
#include "adapters/files/peft_config.h"
#include "base/memory.h"

// PEFT takes the first pattern that ends a module's name, so the final layer must follow the blocks' layers,
// whose names may end with its name.
static json_t *ranks_by_module(const AdapterContents *contents) {
    json_t *ranks = json_object();
    bool is_mixed = false;
    for (int i = 0; i < contents->count; i++)
        is_mixed = is_mixed || contents->layers[i].rank != contents->layers[0].rank;
    for (int is_final = 0; is_mixed && is_final < 2; is_final++)
        for (const AdapterShape *layer = contents->layers; layer < contents->layers + contents->count;
             layer++)
            if (is_final == (layer_role(layer->module) == LAYER_OUTPUT))
                json_object_set_new(ranks, layer->module, json_integer(layer->rank));
    return ranks;
}

// diffusers' loader needs the patterns even when they are empty.
static char *peft_config(const AdapterContents *contents) {
    json_t *modules = json_array(), *ranks = ranks_by_module(contents);
    bool is_dora = false;
    for (int i = 0; i < contents->count; i++) {
        json_array_append_new(modules, json_string(contents->layers[i].module));
        is_dora = is_dora || contents->layers[i].kind == &dora_kind;
    }
    json_int_t rank = contents->layers[0].rank;
    json_auto_t *config = json_pack(
        "{s:I, s:I, s:o, s:O, s:o, s:b}", ADAPTER_KEY_PREFIX "r", rank, ADAPTER_KEY_PREFIX "lora_alpha", rank,
        ADAPTER_KEY_PREFIX "target_modules", modules, ADAPTER_KEY_PREFIX "rank_pattern", ranks,
        ADAPTER_KEY_PREFIX "alpha_pattern", ranks, ADAPTER_KEY_PREFIX "use_dora", is_dora);
    return json_to_text(config, false);
}

bool adapter_write_diffusers(TensorWriter *writer, const AdapterContents *contents,
                             const AdapterFormat *format, Error *error) {
    AUTO_FREE char *config = peft_config(contents);
    tensor_writer_metadata(writer, LORA_CONFIG_METADATA, config);

    for (const AdapterShape *layer = contents->layers; layer < contents->layers + contents->count; layer++) {
        for (int part = 0; part < layer->kind->part_count; part++) {
            const PartSpec *spec = layer->kind->parts[part];
            AUTO_FREE char *key = adapter_part_key(layer->module, spec);
            adapter_declare_tensor(writer, key, part_is_vector(spec) ? DTYPE_F32 : format->type,
                                   layer->module, part, adapter_shape_part(layer, part));
        }
    }
    bool ok = true;
    for (int i = 0; ok && i < contents->count; i++) {
        for (int part = 0; ok && part < contents->layers[i].kind->part_count; part++) {
            PartSize size = adapter_shape_part(&contents->layers[i], part);
            AUTO_FREE float *values = NEW(float, (size.rows * size.cols));
            ok = adapter_contents_read(contents, i, part, values, error) &&
                 tensor_writer_append(writer, values, DTYPE_F32, size.rows * size.cols, error);
        }
    }
    return ok;
}
