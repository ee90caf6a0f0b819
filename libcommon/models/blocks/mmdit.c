#include "models/blocks/mmdit.h"

#include "base/memory.h"
#include "models/blocks/mmdit_names.h"
#include "models/blocks/rope.h"

#include <math.h>

// A family's row lists its text tensors in this order.
enum { TEXT_STATES, TEXT_POOLED };

static const AttentionNames attention_names[STREAMS] = {
    [TXT] = {TEXT_QKV, "attn.norm_added_q", "attn.norm_added_k", "attn.to_add_out"},
    [IMG] = {IMAGE_QKV, "attn.norm_q", "attn.norm_k", "attn.to_out.0"}};

static const MlpDesign gelu_mlp = {
    .layers = {[TXT] = {"ff_context.net.0.proj", "ff_context.net.2"}, [IMG] = {"ff.net.0.proj", "ff.net.2"}}};

bool mmdit_read_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    if (!json_file_int(file, "num_layers", JSON_REQUIRED, 1, MAX_BLOCKS, &c->double_blocks, error) ||
        !json_file_int(file, "num_attention_heads", JSON_REQUIRED, 1, 256, &c->heads, error) ||
        !json_file_int(file, "attention_head_dim", JSON_REQUIRED, 2, 512, &c->head_size, error) ||
        !json_file_int(file, "in_channels", JSON_REQUIRED, 1, 4096, &c->latent_channels, error))
        return false;
    c->width = c->heads * c->head_size;
    c->mlp_width = 4 * c->width;
    c->has_bias = true;
    int64_t out_channels = c->latent_channels;
    if (!json_file_int(file, "out_channels", JSON_OPTIONAL, 1, 4096, &out_channels, error))
        return false;
    return out_channels == c->latent_channels ||
           fail(error,
                "%s has %lld input and %lld output channels, as the Fill and Control models do; "
                "give --model a text-to-image model",
                file->path, (long long)c->latent_channels, (long long)out_channels);
}

bool mmdit_read_flux_config(const JsonFile *file, TransformerConfig *c, Error *error) {
    int64_t patch = 1;
    if (!mmdit_read_config(file, c, error) ||
        !json_file_int(file, "num_single_layers", JSON_REQUIRED, 0, MAX_BLOCKS, &c->single_blocks, error) ||
        !json_file_int(file, "patch_size", JSON_OPTIONAL, 1, 1, &patch, error) ||
        !rope_read_config(file, "axes_dims_rope", c, error))
        return false;
    // Its channels are those of a whole patch.
    if (c->latent_channels % ((int64_t)PATCH * PATCH))
        return fail(error, "%s: in_channels must be a multiple of 4; restore the model's own config",
                    file->path);
    c->latent_channels /= (int64_t)PATCH * PATCH;
    c->has_qk_norm = true;
    return true;
}

Tensor mmdit_embedder(Graph *g, const TransformerConfig *c, Tensor input) {
    Tensor h = graph_joined_linear(g, input, &(Segment){"linear_1", c->width}, 1, c->has_bias, NO_TENSOR);
    h = graph_activation(g, ACTIVATION_SILU, h, NO_TENSOR, NO_TENSOR);
    return graph_joined_linear(g, h, &(Segment){"linear_2", c->width}, 1, c->has_bias,
                               graph_tensor(g, DTYPE_F32, input.rows, c->width));
}

static Tensor embed(Graph *g, const TransformerConfig *c, const char *embedder, Tensor input) {
    graph_scope(g, "time_text_embed.%s_embedder.", embedder);
    return mmdit_embedder(g, c, input);
}

// vec = MLP(Sinusoid(sigma)) + MLP(Sinusoid(guidance)) + MLP(pooled text)
Tensor mmdit_conditioning(Graph *g, const TransformerConfig *c, int64_t samples) {
    const TextTensor *pooled = &c->text[TEXT_POOLED];
    DType type = graph_type(g);
    Tensor vec = embed(g, c, "timestep", graph_input(g, "sigma", type, samples, SINUSOID_WIDTH));
    if (c->has_guidance)
        vec = graph_add(g, vec,
                        embed(g, c, "guidance", graph_input(g, "guidance", type, samples, SINUSOID_WIDTH)));
    vec = graph_add(g, vec, embed(g, c, "text", graph_input(g, pooled->name, type, samples, pooled->width)));
    return graph_activation(g, ACTIVATION_SILU, vec, NO_TENSOR, NO_TENSOR);
}

void mmdit_list_block(ModulationLayers *layers, int block, int txt_vectors, int img_vectors) {
    modulation_add_layer(layers, txt_vectors, "transformer_blocks.%d." TXT_MODULATION, block);
    modulation_add_layer(layers, img_vectors, "transformer_blocks.%d." IMG_MODULATION, block);
}

Mmdit mmdit_start(Graph *g, const TransformerConfig *config, PassShape shape,
                  const ModulationLayers *modulation) {
    int64_t img_tokens = image_tokens(shape.width_px, shape.height_px) + reference_rows(shape);
    Tensor key_counts =
        pass_has_padding(config, shape) ? graph_input(g, "key_counts", DTYPE_I32, shape.batch, 1) : NO_TENSOR;
    return (Mmdit){g,
                   config,
                   config->width,
                   shape.batch,
                   {shape.text_tokens, img_tokens},
                   modulation,
                   NO_TENSOR,
                   &gelu_mlp,
                   reference_rows(shape),
                   key_counts,
                   pass_ends_with_text(config, shape) ? IMG : TXT};
}

Tensor mmdit_linear(const Mmdit *m, Tensor x, const char *name, int64_t outputs, Tensor into) {
    return graph_joined_linear(m->g, x, &(Segment){name, outputs}, 1, m->config->has_bias, into);
}

Tensor mmdit_joint(const Mmdit *m, DType type, int64_t cols) {
    return graph_tensor(m->g, type, (m->tokens[TXT] + m->tokens[IMG]) * m->batch, cols);
}

static Tensor new_residual(const Mmdit *m) {
    return mmdit_joint(m, graph_wide_type(m->g), m->d);
}

Tensor mmdit_stream(const Mmdit *m, Tensor joint, int stream) {
    int64_t rows_per_token = joint.rows / (m->tokens[TXT] + m->tokens[IMG]);
    return tensor_rows(joint, stream == m->first_stream ? 0 : m->tokens[m->first_stream] * rows_per_token,
                       m->tokens[stream] * rows_per_token);
}

static Tensor vector(const Mmdit *m, const char *layer, int index) {
    return modulation_vector(m->modulation, m->g, layer, index);
}

Modulation mmdit_modulation(const Mmdit *m, const char *layer, int index) {
    return (Modulation){vector(m, layer, 3 * index), vector(m, layer, 3 * index + 1),
                        vector(m, layer, 3 * index + 2)};
}

Modulation mmdit_final_modulation(const Mmdit *m, const char *layer) {
    return (Modulation){.scale = vector(m, layer, 0), .shift = vector(m, layer, 1)};
}

StreamModulation mmdit_stream_modulation(const Mmdit *m, const char *layer) {
    return (StreamModulation){mmdit_modulation(m, layer, 0), mmdit_modulation(m, layer, 1)};
}

Tensor mmdit_modulated_norm(const Mmdit *m, Tensor x, Modulation mod) {
    return graph_modulated_norm(m->g, x, mod.shift, mod.scale, MMDIT_EPSILON, NO_TENSOR);
}

Tensor mmdit_attend(const Mmdit *m, Tensor qk, Tensor v) {
    AttentionParams params = {m->batch, m->config->heads, .scale = 1 / sqrtf((float)m->config->head_size)};
    return graph_attention(m->g, tensor_cols(qk, 0, m->d), tensor_cols(qk, m->d, m->d), v,
                           (AttentionMask){.key_counts = m->key_counts}, params, NO_TENSOR);
}

Tensor mmdit_branch_output(const Mmdit *m, Tensor h, const char *name) {
    return mmdit_linear(m, h, name, m->d, graph_tensor(m->g, graph_wide_type(m->g), h.rows, m->d));
}

// Room for q, k and v, and for q and k after their norm. Without a norm, qk is a slice of qkv.
typedef struct {
    Tensor qkv, qk;
} Heads;

static Heads new_heads(const Mmdit *m, int64_t rows) {
    Tensor qkv = graph_tensor(m->g, graph_type(m->g), rows, 3 * m->d);
    return (Heads){qkv, m->config->has_qk_norm ? graph_tensor(m->g, graph_type(m->g), rows, 2 * m->d)
                                               : tensor_cols(qkv, 0, 2 * m->d)};
}

static void project(const Mmdit *m, Tensor h, const AttentionNames *n, Tensor angles, Heads into) {
    // q, k, v = Linear(h)
    Segment layers[] = {{n->q, m->d}, {n->k, m->d}, {n->v, m->d}};
    graph_joined_linear(m->g, h, layers, COUNT_OF(layers), m->config->has_bias, into.qkv);

    // q, k = RoPE(RMSNorm(q)), RoPE(RMSNorm(k)). SD3.5 has no RoPE, and SD3 no norm either.
    if (m->config->has_qk_norm)
        graph_qk_rope(m->g, tensor_cols(into.qkv, 0, 2 * m->d), n->q_norm, n->k_norm, m->config->head_size,
                      angles, MMDIT_EPSILON, into.qk);
}

static Tensor attend(const Mmdit *m, Heads heads) {
    return mmdit_attend(m, heads.qk, tensor_cols(heads.qkv, 2 * m->d, m->d));
}

Tensor mmdit_self_attention(const Mmdit *m, Tensor h, const AttentionNames *n) {
    Heads heads = new_heads(m, h.rows);
    project(m, h, n, NO_TENSOR, heads);
    return mmdit_branch_output(m, attend(m, heads), n->out);
}

BlockTensors mmdit_joint_attention(const Mmdit *m, Tensor x, Modulation txt, Modulation img) {
    Heads heads = new_heads(m, x.rows);
    // h = (1 + scale) LayerNorm(x) + shift. The image's is first, to be fused with the previous block's last
    // add.
    Tensor h[STREAMS];
    h[IMG] = mmdit_modulated_norm(m, mmdit_stream(m, x, IMG), img);
    h[TXT] = mmdit_modulated_norm(m, mmdit_stream(m, x, TXT), txt);

    // Each stream writes its rows of q, k and v.
    for (int stream = TXT; stream < STREAMS; stream++) {
        project(m, h[stream], &attention_names[stream],
                m->angles.buffer ? mmdit_stream(m, m->angles, stream) : NO_TENSOR,
                (Heads){mmdit_stream(m, heads.qkv, stream), mmdit_stream(m, heads.qk, stream)});
    }
    BlockTensors t = {.attn = attend(m, heads)};
    t.mid = new_residual(m);
    t.out = new_residual(m);
    return t;
}

void mmdit_update_stream(const Mmdit *m, int stream, Tensor x, StreamModulation mod, BlockTensors t) {
    Graph *g = m->g;

    // x += gate Linear(attn)
    Tensor h = mmdit_branch_output(m, mmdit_stream(m, t.attn, stream), attention_names[stream].out);
    x = graph_gated_add(g, x, h, mod.attn.gate, mmdit_stream(m, t.mid, stream));

    // h = Linear(GELU(Linear((1 + scale) LayerNorm(x) + shift))), or with SwiGLU
    bool is_gated = m->mlp->is_gated;
    h = mmdit_modulated_norm(m, x, mod.mlp);
    h = mmdit_linear(m, h, m->mlp->layers[stream][0], (is_gated ? 2 : 1) * m->config->mlp_width, NO_TENSOR);
    h = is_gated ? graph_swiglu(g, h, 0, NO_TENSOR)
                 : graph_activation(g, ACTIVATION_GELU_TANH, h, NO_TENSOR, NO_TENSOR);
    h = mmdit_branch_output(m, h, m->mlp->layers[stream][1]);

    // x += gate h
    graph_gated_add(g, x, h, mod.mlp.gate, mmdit_stream(m, t.out, stream));
}

Tensor mmdit_double_block(const Mmdit *m, Tensor x) {
    return mmdit_modulated_block(m, x, mmdit_stream_modulation(m, TXT_MODULATION),
                                 mmdit_stream_modulation(m, IMG_MODULATION));
}

// Each stream has its own weights and modulation, and only the attention is over both.
Tensor mmdit_modulated_block(const Mmdit *m, Tensor x, StreamModulation txt, StreamModulation img) {
    // attn = Attention([q_txt; q_img], [k_txt; k_img], [v_txt; v_img])
    BlockTensors t = mmdit_joint_attention(m, x, txt.attn, img.attn); // [n, d]

    // x += gate1 Linear(attn), then x += gate2 MLP((1 + scale2) LayerNorm(x) + shift2)
    mmdit_update_stream(m, TXT, mmdit_stream(m, x, TXT), txt, t);
    mmdit_update_stream(m, IMG, mmdit_stream(m, x, IMG), img, t);
    return t.out; // [n, d]
}

Tensor mmdit_embed_text(const Mmdit *m) {
    const TextTensor *states = &m->config->text[TEXT_STATES];
    Tensor txt = graph_input(m->g, states->name, graph_type(m->g), m->tokens[TXT] * m->batch, states->width);
    Tensor x = new_residual(m);
    graph_scope(m->g, "%s", "");
    mmdit_linear(m, txt, "context_embedder", m->d, mmdit_stream(m, x, TXT));
    return x;
}

static int64_t target_rows(const Mmdit *m) {
    return (m->tokens[IMG] - m->reference_rows) * m->batch;
}

Tensor mmdit_image_input(const Mmdit *m) {
    Graph *g = m->g;
    int64_t width = m->config->token_width, own = target_rows(m), others = m->reference_rows * m->batch;
    Tensor latents = graph_input(g, "latents", graph_type(g), own, width);
    if (!others)
        return latents;
    Tensor all = graph_tensor(g, graph_type(g), own + others, width);
    graph_copy(g, latents, tensor_rows(all, 0, own));
    graph_copy(g, graph_input(g, "references", graph_type(g), others, width), tensor_rows(all, own, others));
    return all;
}

// Linear((1 + scale) LayerNorm(img) + shift)
Tensor mmdit_final_layer(const Mmdit *m, Tensor x) {
    int64_t outputs = m->config->token_width;
    graph_scope(m->g, "%s", "");
    Tensor img = tensor_rows(mmdit_stream(m, x, IMG), 0, target_rows(m));
    Tensor h = mmdit_modulated_norm(m, img, mmdit_final_modulation(m, FINAL_MODULATION));
    return mmdit_linear(m, h, "proj_out", outputs, graph_tensor(m->g, DTYPE_F32, h.rows, outputs));
}
