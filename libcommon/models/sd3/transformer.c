// SD3 and SD3.5: double blocks only, with positions from a stored table.
#include "models/blocks/mmdit.h"
#include "models/layout.h"
#include "models/sd3/sd3.h"
#include "models/tokens.h"

// SD3.5 Medium's second attention, among the image's tokens alone. Returns the image's rows.
static Tensor add_dual_attention(const Mmdit *m, Tensor img) {
    static const AttentionNames names = {"attn2.to_q",   "attn2.to_k",   "attn2.to_v",
                                         "attn2.norm_q", "attn2.norm_k", "attn2.to_out.0"};
    Modulation mod = mmdit_modulation(m, IMG_MODULATION, 2);

    // img + gate Linear(Attention((1 + scale) LayerNorm(img) + shift))
    Tensor h = mmdit_self_attention(m, mmdit_modulated_norm(m, img, mod), &names);
    return graph_gated_add(m->g, img, h, mod.gate, NO_TENSOR);
}

static Tensor dual_attention_block(const Mmdit *m, Tensor x) {
    StreamModulation txt = mmdit_stream_modulation(m, TXT_MODULATION);
    StreamModulation img = mmdit_stream_modulation(m, IMG_MODULATION);
    BlockTensors t = mmdit_joint_attention(m, x, txt.attn, img.attn);
    mmdit_update_stream(m, TXT, mmdit_stream(m, x, TXT), txt, t);
    mmdit_update_stream(m, IMG, add_dual_attention(m, mmdit_stream(m, x, IMG)), img, t);
    return t.out;
}

// Nothing reads the text after this block's attention, so its rows of the result stay unwritten.
static Tensor last_block(const Mmdit *m, Tensor x, bool has_dual_attention) {
    StreamModulation img = mmdit_stream_modulation(m, IMG_MODULATION);
    BlockTensors t = mmdit_joint_attention(m, x, mmdit_final_modulation(m, TXT_MODULATION), img.attn);
    x = mmdit_stream(m, x, IMG);
    mmdit_update_stream(m, IMG, has_dual_attention ? add_dual_attention(m, x) : x, img, t);
    return t.out;
}

static Tensor velocity(Graph *g, const TransformerConfig *c, PassShape shape,
                       const ModulationLayers *modulation) {
    Mmdit m = mmdit_start(g, c, shape, modulation);
    Tensor img = graph_input(g, "latents", graph_type(g), m.tokens[IMG] * m.batch, c->token_width);
    Tensor cells = graph_input(g, "positions", DTYPE_I32, img.rows, 1);

    Tensor x = mmdit_embed_text(&m);
    Tensor table = graph_weight(g, "pos_embed.pos_embed", graph_type(g), c->grid * c->grid, m.d);
    // A 2 x 2 convolution of stride 2 is a linear layer on patches.
    img = graph_linear(g, img, "pos_embed.proj", m.d, NO_TENSOR);
    graph_gated_add(g, img, graph_gather(g, table, cells), NO_TENSOR, mmdit_stream(&m, x, IMG));
    for (int i = 0; i < c->double_blocks; i++) {
        graph_scope(g, "transformer_blocks.%d.", i);
        graph_begin_block(g);
        if (i == c->double_blocks - 1)
            x = last_block(&m, x, c->own[SD3_HAS_DUAL + i]);
        else
            x = c->own[SD3_HAS_DUAL + i] ? dual_attention_block(&m, x) : mmdit_double_block(&m, x);
        graph_end_block(g);
    }
    return mmdit_final_layer(&m, x);
}

static void list_modulation(const TransformerConfig *c, ModulationLayers *layers) {
    for (int i = 0; i < c->double_blocks; i++)
        mmdit_list_block(layers, i, i == c->double_blocks - 1 ? 2 : 6, c->own[SD3_HAS_DUAL + i] ? 9 : 6);
    modulation_add_layer(layers, 2, FINAL_MODULATION);
}

static TokenLayout list_layout(const TransformerConfig *c, PassShape shape) {
    (void)c;
    int64_t count = image_tokens(shape.width_px, shape.height_px) * shape.batch;
    return (TokenLayout){{{"positions", DTYPE_I32, .count = count}}};
}

// An image takes the middle of the table.
static void fill_layout(const TransformerConfig *c, PassShape shape, const int64_t *text_lengths,
                        const TokenLayout *layout) {
    (void)text_lengths;
    int64_t rows = shape.height_px / TOKEN_PX, cols = shape.width_px / TOKEN_PX;
    int64_t top = (c->grid - rows) / 2, left = (c->grid - cols) / 2;
    int32_t *cells = layout->inputs->data;
    for (int64_t i = 0; i < rows * cols * shape.batch; i++) {
        int64_t token = i / shape.batch;
        cells[i] = (int32_t)((top + token / cols) * c->grid + left + token % cols);
    }
}

static bool read_dual_attention(const JsonFile *file, TransformerConfig *c, Error *error) {
    static const char key[] = "dual_attention_layers";
    int64_t blocks[MAX_BLOCKS];
    int count = 0;
    const json_t *listed = json_object_get(file->root, key);
    bool is_empty = json_is_array(listed) && !json_array_size(listed);
    if (!is_empty &&
        !json_file_ints(file, key, JSON_OPTIONAL, 0, MAX_BLOCKS - 1, blocks, MAX_BLOCKS, &count, error))
        return false;
    for (int i = 0; i < count; i++)
        c->own[SD3_HAS_DUAL + blocks[i]] = true;
    c->own[SD3_DUAL_BLOCK_COUNT] = count;
    return true;
}

static bool read_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    if (!mmdit_read_config(file, c, error))
        return false;
    int64_t patch = PATCH, text_width = c->width;
    const char *qk_norm = NULL;
    if (!json_file_int(file, "patch_size", JSON_OPTIONAL, PATCH, PATCH, &patch, error) ||
        !json_file_int(file, "caption_projection_dim", JSON_OPTIONAL, c->width, c->width, &text_width,
                       error) ||
        !json_file_int(file, "pos_embed_max_size", JSON_REQUIRED, 2, 4096, &c->grid, error) ||
        !json_file_string(file, "qk_norm", JSON_OPTIONAL, &qk_norm, error) ||
        !read_dual_attention(file, c, error))
        return false;
    if (qk_norm && strcmp(qk_norm, "rms_norm") != 0)
        return fail(error,
                    "%s: qk_norm is %s, and only rms_norm is supported; restore the model's own config",
                    file->path, qk_norm);
    // The norm is what tells SD3.5 from SD3.
    c->has_qk_norm = qk_norm != NULL;
    c->fixed_text_tokens = 77;
    return true;
}

const Architecture sd3_architecture = {.class_name = "SD3Transformer2DModel",
                                       .read_config = read_config,
                                       .conditioning = mmdit_conditioning,
                                       .embed_scalar = fill_sinusoid,
                                       .list_modulation = list_modulation,
                                       .velocity = velocity,
                                       .list_layout = list_layout,
                                       .fill_layout = fill_layout,
                                       .velocity_has_channels_last = true,
                                       .timestep_law = LAW_SHIFT,
                                       .sampling_ends_at_table_minimum = true};
