#include "models/weight_naming.h"

#include "base/files.h"
#include "models/family.h"

#include <math.h>
#include <stdio.h>

enum { MAX_BLOCK_DIGITS = 4 };

// What follows `start` in the name, or NULL.
static const char *after(const char *name, const char *start) {
    for (; name && *start; name++, start++)
        if (*name != *start && (*name != '_' || *start != '.'))
            return NULL;
    return name;
}

// What follows `start` and a block's number, or NULL.
static const char *after_block(const char *name, const char *start, int *block) {
    if (!start)
        return name;
    name = after(name, start);
    size_t digits = name ? strspn(name, "0123456789") : 0;
    if (digits < 1 || digits > MAX_BLOCK_DIGITS)
        return NULL;
    *block = (int)strtol(name, NULL, 10);
    return after(name + digits, ".");
}

static void spell(char *name, const char *start, int block, const char *end) {
    if (start)
        snprintf(name, LAYER_NAME_BYTES, "%s%d.%s", start, block, end);
    else
        snprintf(name, LAYER_NAME_BYTES, "%s", end);
}

static LayerSize size_of(const WeightNaming *naming, const char *part) {
    for (const LayerSize *size = naming->sizes; size->ending; size++)
        if (path_has_suffix(part, size->ending))
            return *size;
    return (LayerSize){.outputs = 1, .inputs = 1};
}

static LayerNames describe(const WeightNaming *naming, const LayerGroup *group, const LayerRow *row,
                           int block) {
    LayerNames layer = {.role = row->role,
                        .is_in_block = group->original != NULL,
                        .group = (int)(group - naming->groups),
                        .block = block};
    spell(layer.original, group->original, block, row->original);
    for (int i = 0; i < MAX_FUSED_PARTS && row->parts[i]; layer.part_count = ++i) {
        spell(layer.parts[i], group->diffusers, block, row->parts[i]);
        layer.sizes[i] = size_of(naming, row->parts[i]);
    }
    return layer;
}

bool layer_find(const WeightNaming *naming, NameStyle style, const char *name, LayerNames *layer) {
    bool by_original = style == BY_ORIGINAL_NAME;
    for (const LayerGroup *group = naming->groups; group->rows; group++) {
        int block = 0;
        const char *end = after_block(name, by_original ? group->original : group->diffusers, &block);
        for (const LayerRow *row = group->rows; end && row->original; row++) {
            for (int part = 0; part < MAX_FUSED_PARTS && row->parts[part]; part++) {
                const char *rest = after(end, by_original ? row->original : row->parts[part]);
                if (rest && !*rest) {
                    *layer = describe(naming, group, row, block);
                    layer->part = part;
                    return true;
                }
            }
        }
    }
    return false;
}

LayerRole layer_role(const char *module) {
    LayerNames layer;
    for (int i = 0; families[i]; i++)
        if (layer_find(families[i]->naming, BY_DIFFUSERS_NAME, module, &layer))
            return layer.role;
    return LAYER_PLAIN;
}

const char *layer_block_number(const char *module) {
    for (int i = 0; families[i]; i++)
        for (const LayerGroup *group = families[i]->naming->groups; group->rows; group++)
            if (group->diffusers && after_block(module, group->diffusers, &(int){0}))
                return module + strlen(group->diffusers);
    return NULL;
}

Pool layer_list_modules(int blocks) {
    Pool names = {0};
    for (int i = 0; families[i]; i++) {
        for (const LayerGroup *group = families[i]->naming->groups; group->rows; group++) {
            for (const LayerRow *row = group->rows; row->original; row++) {
                for (int block = 0; block < (group->diffusers ? blocks : 1); block++) {
                    LayerNames layer = describe(families[i]->naming, group, row, block);
                    for (int part = 0; part < layer.part_count; part++)
                        pool_keep(&names, string_copy(layer.parts[part]));
                }
            }
        }
    }
    return names;
}

int64_t fused_rows(const LayerNames *layer, int part, int64_t inputs) {
    return llround(layer->sizes[part].outputs * (double)inputs);
}

int64_t fused_first_row(const LayerNames *layer, int part, int64_t inputs) {
    return part ? fused_first_row(layer, part - 1, inputs) + fused_rows(layer, part - 1, inputs) : 0;
}

TensorInfo layer_part_view(const LayerNames *layer, int part, int64_t inputs, const TensorInfo *tensor) {
    if (layer->part_count > 1)
        return tensor_info_rows(tensor, fused_first_row(layer, part, inputs),
                                fused_rows(layer, part, inputs));
    TensorInfo view = *tensor;
    view.has_swapped_halves = inputs && layer_swaps_halves(layer, tensor->shape[0], inputs);
    return view;
}
