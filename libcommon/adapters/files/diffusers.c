// diffusers' layout: the parts under their trained names, with PEFT's config in the metadata.
#include "adapters/files/layouts.h"
#include "adapters/files/peft_config.h"
#include "base/memory.h"

// PEFT takes the first pattern that ends a module's name, so the final layer must follow the blocks' layers,
// whose names may end with its name. diffusers' loader needs the patterns even when they are empty.
static char *peft_config(const AdapterOutput *output) {
    json_t *modules = json_array(), *ranks = json_object();
    json_int_t rank = output->layers[0].rank;
    bool is_mixed = false;
    for (int i = 0; i < output->count; i++) {
        json_array_append_new(modules, json_string(output->layers[i].module));
        is_mixed = is_mixed || output->layers[i].rank != rank;
    }
    for (int is_final = 0; is_mixed && is_final < 2; is_final++)
        for (const AdapterLayer *layer = output->layers; layer < output->layers + output->count; layer++)
            if (is_final == (layer_role(layer->module) == LAYER_OUTPUT))
                json_object_set_new(ranks, layer->module, json_integer(layer->rank));
    json_auto_t *config = json_pack(
        "{s:I, s:I, s:o, s:O, s:o, s:b}", ADAPTER_KEY_PREFIX "r", rank, ADAPTER_KEY_PREFIX "lora_alpha", rank,
        ADAPTER_KEY_PREFIX "target_modules", modules, ADAPTER_KEY_PREFIX "rank_pattern", ranks,
        ADAPTER_KEY_PREFIX "alpha_pattern", ranks, ADAPTER_KEY_PREFIX "use_dora", output->kind == &dora_kind);
    return json_to_text(config, false);
}

// diffusers renames only the blocks' layers from their original names, and passes the others on.
static char *key_of(const Family *family, const char *module, const PartSpec *part) {
    if (!family || !family->naming->adapters_have_original_names)
        return adapter_part_key(module, part);
    LayerNames layer;
    bool is_renamed = layer_find(family->naming, BY_DIFFUSERS_NAME, module, &layer) && layer.is_in_block;
    return string_format(ORIGINAL_KEY_PREFIX "%s%s", is_renamed ? layer.original : module, part->key);
}

bool adapter_write_diffusers(const AdapterOutput *output, Error *error) {
    AUTO_FREE char *config = peft_config(output);
    tensor_writer_metadata(output->writer, LORA_CONFIG_METADATA, config);
    for (int i = 0; i < output->count; i++) {
        for (int part = 0; part < output->kind->part_count; part++) {
            const char *module = output->layers[i].module;
            AUTO_FREE char *key = key_of(output->format->family, module, output->kind->parts[part]);
            adapter_output_declare(output, key, module, part, adapter_output_size(output, i, part));
        }
    }
    for (int i = 0; i < output->count; i++)
        for (int part = 0; part < output->kind->part_count; part++)
            if (!adapter_output_append(output, i, part, error))
                return false;
    return true;
}
