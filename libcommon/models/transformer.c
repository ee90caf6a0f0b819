#include "models/transformer.h"

#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/family.h"

bool transformer_config_read(const JsonFile *file, TransformerConfig *c, Error *error) {
    *c = (TransformerConfig){0};
    const char *kind = families[0]->architecture->class_name;
    if (!json_file_string(file, "_class_name", JSON_OPTIONAL, &kind, error))
        return false;
    c->family = family_by_class(kind);
    if (!c->family || strcmp(kind, c->family->architecture->class_name))
        return fail(error, "%s describes a %s; give --model a %s model", file->path, kind, family_titles());
    c->architecture = c->family->architecture;
    if (!c->architecture->read_config(file, c, error))
        return false;
    c->patch = c->architecture->token_is_latent_pixel ? 1 : PATCH;
    c->latent_px = TOKEN_PX / c->patch;
    c->token_width = c->latent_channels * c->patch * c->patch;
    TextTensor *tensor = c->text;
    for (const TextRecipe *recipe = c->family->text; recipe->name; recipe++, tensor++) {
        tensor->name = recipe->name;
        tensor->kind = recipe->blocks->output & OUTPUT_ANY_STATES ? TEXT_SEQUENCE : TEXT_VECTOR;
        if (!tensor->width &&
            !json_file_int(file, recipe->width_key, JSON_REQUIRED, 1, 65536, &tensor->width, error))
            return false;
    }
    return variant_apply(c, NULL, file->path, error);
}

bool transformer_check_size(const TransformerConfig *c, int64_t width_px, int64_t height_px, Error *error) {
    int64_t multiple = c->architecture->side_multiple_px;
    if (multiple && (width_px % multiple || height_px % multiple))
        return fail(error,
                    "%s takes sides that are multiples of %lld px, and not %lldx%lld; use such a resolution, "
                    "and for a dataset also dit-bucket --bucket-reso-steps %lld",
                    c->family->title, (long long)multiple, (long long)width_px, (long long)height_px,
                    (long long)multiple);
    return !c->grid || max_i64(width_px, height_px) <= c->grid * TOKEN_PX ||
           fail(error,
                "%lldx%lld is past this model's position grid, whose sides are at most %lld px; use a "
                "smaller resolution",
                (long long)width_px, (long long)height_px, (long long)(c->grid * TOKEN_PX));
}

int64_t transformer_text_rows(const TransformerConfig *c, int64_t longest) {
    if (!c->architecture->least_text_rows)
        return longest;
    // Beside a picture's thousands of tokens, a finer choice would save a few percent at most.
    enum { COARSEST_STEP = 256 };
    int64_t rows = c->architecture->least_text_rows;
    while (rows < longest)
        rows += min_i64(rows, COARSEST_STEP);
    return rows;
}

PassShape transformer_pass_shape(const TransformerConfig *c, int64_t text_length, int64_t width_px,
                                 int64_t height_px, const ReferenceSizes *references) {
    PassShape shape = {1, transformer_text_rows(c, text_length), width_px, height_px,
                       .references = *references};
    int64_t own = image_tokens(width_px, height_px), others = reference_tokens(references), step = 8;
    // Padding is under an eighth of the pictures' tokens. References of the image's own size need none.
    while (16 * step <= own + others)
        step *= 2;
    if (others % own) {
        shape.padded_reference_rows = round_up(others, step);
        shape.text_tokens = text_length;
    }
    return shape;
}

static ModulationLayers list_modulation(const TransformerConfig *c) {
    ModulationLayers layers = {.vector_width = c->width};
    c->architecture->list_modulation(c, &layers);
    return layers;
}

static void modulate_by_layers(Graph *g, const TransformerConfig *c, const ModulationLayers *layers) {
    Tensor conditioning = c->architecture->conditioning(g, c, layers->outputs.rows);
    graph_scope(g, "%s", "");
    for (const ModulationLayer *l = layers->items; l < layers->items + layers->count; l++) {
        Tensor input = l->takes_silu
                           ? graph_activation(g, ACTIVATION_SILU, conditioning, NO_TENSOR, NO_TENSOR)
                           : conditioning;
        graph_joined_linear(g, input, &(Segment){l->name, l->cols}, 1, c->has_bias,
                            tensor_cols(layers->outputs, l->first_col, l->cols));
    }
}

Tensor transformer_modulation(Graph *g, const TransformerConfig *c, int64_t samples) {
    ModulationLayers layers = list_modulation(c);
    layers.outputs = graph_tensor(g, DTYPE_F32, samples, layers.cols);
    (c->architecture->modulate ? c->architecture->modulate : modulate_by_layers)(g, c, &layers);
    free(layers.items);
    return layers.outputs;
}

Tensor transformer_velocity(Graph *g, const TransformerConfig *c, PassShape shape, ModulationSource source) {
    ModulationLayers modulation = list_modulation(c);
    modulation.outputs = source == MODULATION_IN_PASS
                             ? transformer_modulation(g, c, shape.batch)
                             : graph_input(g, "modulation", DTYPE_F32, shape.batch, modulation.cols);
    Tensor velocity = c->architecture->velocity(g, c, shape, &modulation);
    free(modulation.items);
    return velocity;
}
