// A LoKr's layouts. LyCORIS's own has diffusers' names, with underscores, and an alpha. ai-toolkit's has dots
// and no alpha. A Kronecker product cannot be split or joined, so each layer keeps the form that it has.
#include "adapters/files/write.h"
#include "adapters/lokr.h"
#include "base/memory.h"
#include "base/words.h"

// Each part of a fused layer has all of its tensors, which are written for the first.
static bool is_written(const AdapterOutput *output, int number) {
    const char *fused = output->layers[number].kronecker.fused;
    for (int i = 0; fused[0] && i < number; i++)
        if (!strcmp(output->layers[i].kronecker.fused, fused))
            return false;
    return true;
}

// Empty if no layer of the single file is just this one.
static LayerNames original_of(const Family *family, const AdapterLayer *layer) {
    LayerNames names;
    bool is_same = family && layer_find(family->naming, BY_DIFFUSERS_NAME, layer->module, &names) &&
                   (names.part_count == 1 || layer->kronecker.fused[0]) &&
                   !layer_swaps_halves(&names, layer->outputs, layer->inputs);
    return is_same ? names : (LayerNames){0};
}

static char *name_of(const AdapterOutput *output, const AdapterLayer *layer, bool has_fused) {
    const Family *family = output->format->family;
    bool prefers_original = has_fused || (family && family->naming->adapters_have_original_names);
    LayerNames names = prefers_original ? original_of(family, layer) : (LayerNames){0};
    const char *name = names.original[0] ? names.original : layer->module;
    if (output->format->layout == LAYOUT_DIFFUSERS)
        return string_format(
            "%s%s", names.original[0] || !has_fused ? ORIGINAL_KEY_PREFIX : ADAPTER_KEY_PREFIX, name);
    AUTO_FREE char *joined = text_replace(name, ".", "_");
    return string_format("%s%s", names.original[0] ? "lora_unet_" : "lycoris_", joined);
}

static bool all_have_factor(const AdapterLayer *layers, int count, int64_t factor) {
    for (int i = 0; i < count; i++)
        if (!lokr_has_factor(&layers[i], factor))
            return false;
    return true;
}

// diffusers makes PEFT's config from the shapes, and that has one factor. It tries -1, and each w1's rows.
static bool share_a_factor(const AdapterLayer *layers, int count) {
    for (int i = 0; i < count; i++) {
        int64_t factor = layers[i].kronecker.w1_rows;
        int first = 0;
        while (layers[first].kronecker.w1_rows != factor)
            first++;
        if (first == i && all_have_factor(layers, count, factor))
            return true;
    }
    return all_have_factor(layers, count, -1);
}

// It renames LyCORIS's keys only in the blocks, and the single file's only if the family's own have no dots.
bool diffusers_loads_lokr(const AdapterLayer *layers, int count, const Family *family, AdapterLayout layout) {
    const WeightNaming *naming = family->naming;
    bool has_fused = adapter_has_fused_layer(layers, count), is_lycoris = layout == LAYOUT_LYCORIS;
    bool knows_keys = naming->lokr_keys_have_dots ? !is_lycoris && !has_fused : !(is_lycoris && has_fused);
    if (!naming->diffusers_loads_lokr || !knows_keys)
        return false;
    for (int i = 0; i < count; i++)
        if (is_lycoris ? !layer_block_number(layers[i].module)
                       : has_fused && !original_of(family, &layers[i]).original[0])
            return false;
    return share_a_factor(layers, count);
}

static void declare(const AdapterOutput *output, int number, bool has_fused) {
    const AdapterLayer *layer = &output->layers[number];
    AUTO_FREE char *name = name_of(output, layer, has_fused), *alpha = string_format("%s.alpha", name);
    for (int part = 0; part < layer->kind->part_count; part++) {
        AUTO_FREE char *key = string_format("%s%s", name, layer->kind->parts[part]->key);
        PartSize size = adapter_output_size(output, number, part);
        if (part == LOKR_W2 && !layer->rank && layer_role(layer->module) == LAYER_PATCH_CONVOLUTION &&
            size.cols % 4 == 0)
            tensor_writer_declare(output->writer, key, output->format->type, 4,
                                  (int64_t[]){size.rows, size.cols / 4, 2, 2});
        else
            tensor_writer_declare(output->writer, key, output->format->type, 2,
                                  (int64_t[]){size.rows, size.cols});
    }
    if (output->format->layout == LAYOUT_LYCORIS)
        tensor_writer_declare(output->writer, alpha, DTYPE_F32, 0, NULL);
}

static bool append(const AdapterOutput *output, int number, Error *error) {
    const AdapterLayer *layer = &output->layers[number];
    for (int part = 0; part < layer->kind->part_count; part++)
        if (!adapter_output_append(output, number, part, error))
            return false;
    float alpha = (float)max_i64(layer->rank, 1);
    return output->format->layout != LAYOUT_LYCORIS ||
           tensor_writer_append(output->writer, &alpha, DTYPE_F32, 1, error);
}

bool adapter_write_lokr(const AdapterOutput *output, Error *error) {
    bool has_fused = adapter_has_fused_layer(output->layers, output->count), ok = true;
    tensor_writer_metadata(output->writer, "ss_network_module", "lycoris.kohya");
    tensor_writer_metadata(output->writer, "ss_network_args", "{\"algo\": \"lokr\"}");
    for (int i = 0; i < output->count; i++)
        if (is_written(output, i))
            declare(output, i, has_fused);
    for (int i = 0; ok && i < output->count; i++)
        ok = !is_written(output, i) || append(output, i, error);
    return ok;
}
