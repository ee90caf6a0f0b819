#include "models/transformer.h"

#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/family.h"
#include "models/variant.h"

enum { MAX_MODULATION_LAYERS = 3 * MAX_BLOCKS + 1 };

bool transformer_config_read(const JsonFile *file, TransformerConfig *c, Error *error) {
    *c = (TransformerConfig){0};
    const char *kind = families[0]->architecture->class_name;
    if (!json_file_string(file, "_class_name", JSON_OPTIONAL, &kind, error))
        return false;
    c->family = family_by_class(kind);
    if (!c->family || strcmp(kind, c->family->architecture->class_name))
        return fail(error, "%s describes a %s; give --model a %s model", file->path, kind, family_titles());
    c->architecture = c->family->architecture;

    int64_t in_channels;
    if (!json_file_int(file, "num_layers", JSON_REQUIRED, 1, MAX_BLOCKS, &c->double_blocks, error) ||
        !json_file_int(file, "num_attention_heads", JSON_REQUIRED, 1, 256, &c->heads, error) ||
        !json_file_int(file, "attention_head_dim", JSON_REQUIRED, 2, 512, &c->head_size, error) ||
        !json_file_int(file, "joint_attention_dim", JSON_REQUIRED, 1, 65536, &c->text_width, error) ||
        !json_file_int(file, "pooled_projection_dim", JSON_REQUIRED, 1, 65536, &c->pooled_width, error) ||
        !json_file_int(file, "in_channels", JSON_REQUIRED, 1, 4096, &in_channels, error))
        return false;
    int64_t out_channels = in_channels;
    if (!json_file_int(file, "out_channels", JSON_OPTIONAL, 1, 4096, &out_channels, error))
        return false;
    if (out_channels != in_channels)
        return fail(error,
                    "%s has %lld input and %lld output channels, as the Fill and Control models do; "
                    "give --model a text-to-image model",
                    file->path, (long long)in_channels, (long long)out_channels);
    c->width = c->heads * c->head_size;
    c->latent_channels = in_channels;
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

int64_t transformer_modulation_width(const TransformerConfig *c) {
    ModulationLayer layers[MAX_MODULATION_LAYERS];
    int64_t width = 0;
    for (int i = 0, count = c->architecture->list_modulation(c, layers); i < count; i++)
        width += layers[i].vectors * c->width;
    return width;
}

static Tensor embedder(Graph *g, const char *name, Tensor x, int64_t d) {
    graph_scope(g, "time_text_embed.%s_embedder.", name);
    Tensor hidden = graph_linear(g, x, "linear_1", d, NO_TENSOR);
    hidden = graph_activation(g, ACTIVATION_SILU, hidden, NO_TENSOR, NO_TENSOR);
    return graph_linear(g, hidden, "linear_2", d, graph_tensor(g, DTYPE_F32, x.rows, d));
}

Tensor transformer_modulation(Graph *g, const TransformerConfig *c, int64_t samples) {
    int64_t d = c->width;
    DType type = graph_type(g);
    Tensor vec = embedder(g, "timestep", graph_input(g, "sigma", type, samples, SINUSOID_WIDTH), d);
    if (c->has_guidance)
        vec = graph_add(
            g, vec, embedder(g, "guidance", graph_input(g, "guidance", type, samples, SINUSOID_WIDTH), d));
    vec = graph_add(g, vec, embedder(g, "text", graph_input(g, "pooled", type, samples, c->pooled_width), d));
    vec = graph_activation(g, ACTIVATION_SILU, vec, NO_TENSOR, NO_TENSOR);

    graph_scope(g, "%s", "");
    ModulationLayer layers[MAX_MODULATION_LAYERS];
    Tensor all = graph_tensor(g, DTYPE_F32, samples, transformer_modulation_width(c));
    for (int64_t i = 0, count = c->architecture->list_modulation(c, layers), first = 0; i < count; i++) {
        int64_t outputs = layers[i].vectors * d;
        graph_linear(g, vec, layers[i].module, outputs, tensor_cols(all, first, outputs));
        first += outputs;
    }
    return all;
}

Tensor transformer_modulation_input(Graph *g, const TransformerConfig *c, int64_t samples) {
    return graph_input(g, "modulation", DTYPE_F32, samples, transformer_modulation_width(c));
}
