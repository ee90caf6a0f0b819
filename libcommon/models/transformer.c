#include "models/transformer.h"

#include "base/memory.h"
#include "models/family.h"
#include "models/variant.h"

bool transformer_config_read(const JsonFile *file, TransformerConfig *c, Error *error) {
    *c = (TransformerConfig){0};
    const char *kind = families[0]->architecture->class_name;
    if (!json_file_string(file, "_class_name", JSON_OPTIONAL, &kind, error))
        return false;
    c->family = family_by_class(kind);
    if (!c->family || strcmp(kind, c->family->architecture->class_name))
        return fail(error, "%s describes a %s; give --model a %s model", file->path, kind, family_titles());
    c->architecture = c->family->architecture;
    bool ok = c->architecture->read_config(file, c, error);
    c->token_width = c->latent_channels * PATCH * PATCH;
    return ok && variant_apply(c, NULL, file->path, error);
}

bool transformer_check_size(const TransformerConfig *c, int64_t width_px, int64_t height_px, Error *error) {
    return !c->grid || max_i64(width_px, height_px) <= c->grid * TOKEN_PX ||
           fail(error,
                "%lldx%lld is past this model's position grid, whose sides are at most %lld px; use a "
                "smaller resolution",
                (long long)width_px, (long long)height_px, (long long)(c->grid * TOKEN_PX));
}

int64_t transformer_text_width(const TransformerConfig *c, const char *name) {
    const TextTensor *tensor = c->text;
    while (tensor->name && strcmp(tensor->name, name) != 0)
        tensor++;
    return tensor->width;
}

static ModulationLayers list_modulation(const TransformerConfig *c) {
    ModulationLayers layers = {.vector_width = c->width};
    c->architecture->list_modulation(c, &layers);
    return layers;
}

Tensor transformer_modulation(Graph *g, const TransformerConfig *c, int64_t samples) {
    ModulationLayers layers = list_modulation(c);
    Tensor all = modulation_build(g, &layers, c->architecture->conditioning(g, c, samples));
    free(layers.items);
    return all;
}

Tensor transformer_velocity(Graph *g, const TransformerConfig *c, PassShape shape, ModulationSource source) {
    ModulationValues modulation = {.layers = list_modulation(c)};
    modulation.all = source == MODULATION_IN_PASS
                         ? transformer_modulation(g, c, shape.batch)
                         : graph_input(g, "modulation", DTYPE_F32, shape.batch, modulation.layers.cols);
    Tensor velocity = c->architecture->velocity(g, c, shape, &modulation);
    free(modulation.layers.items);
    return velocity;
}
