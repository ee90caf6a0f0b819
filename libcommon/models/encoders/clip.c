// CLIP's text encoder. It gives OUTPUT_POOLED or OUTPUT_PROJECTED, and OUTPUT_PENULTIMATE_STATES (in fp32).
#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/encoders/encoder.h"
#include "models/supported.h"

#include <math.h>

enum { MAX_SIZE = 1 << 20, MAX_COUNT = 1 << 10 };

// The published configs give this id by mistake; the true one is the vocabulary's largest.
enum { LEGACY_END_ID = 2 };

static bool read_activation(const JsonFile *file, Activation *activation, Error *error) {
    const char *name = "quick_gelu";
    if (!json_file_string(file, "hidden_act", JSON_OPTIONAL, &name, error))
        return false;
    bool is_exact = strcmp(name, "gelu") == 0;
    *activation = is_exact ? ACTIVATION_GELU_ERF : ACTIVATION_QUICK_GELU;
    return is_exact || strcmp(name, "quick_gelu") == 0 ||
           fail(
               error,
               "%s: \"hidden_act\" is %.100s, and only quick_gelu and gelu are supported; use this part of a "
               "%s model",
               file->path, name, family_titles());
}

static bool read_text_config(const JsonFile *file, EncoderConfig *c, Error *error) {
    *c = (EncoderConfig){.has_projection = true, .epsilon = 1e-5};
    ConfigSize sizes[] = {{"vocab_size", &c->vocabulary, 49408, 1, MAX_SIZE},
                          {"max_position_embeddings", &c->max_tokens, 77, 2, MAX_COUNT},
                          {"hidden_size", &c->width, 512, 1, MAX_SIZE},
                          {"num_hidden_layers", &c->layers, 12, 1, MAX_COUNT},
                          {"num_attention_heads", &c->heads, 8, 1, MAX_COUNT},
                          {"intermediate_size", &c->hidden_width, 2048, 1, MAX_SIZE},
                          {"projection_dim", &c->projected_width, 512, 1, MAX_SIZE},
                          {"eos_token_id", &c->end_id, 49407, 0, MAX_SIZE},
                          {0}};
    if (!config_supports(file, JSON_OPTIONAL, json_pack("{s:s}", "model_type", "clip_text_model"), error) ||
        !read_activation(file, &c->activation, error) || !config_read_sizes(file, sizes, error) ||
        !json_file_bool(file, "has_projection", JSON_OPTIONAL, &c->has_projection, error) ||
        !json_file_double(file, "layer_norm_eps", JSON_OPTIONAL, 0, 1, &c->epsilon, error))
        return false;
    if (!c->has_projection)
        c->projected_width = c->width;
    return c->width % c->heads == 0 ||
           fail(error,
                "%s: \"num_attention_heads\" does not divide \"hidden_size\"; restore the model's own file",
                file->path);
}

// A whole CLIP, with its vision model, has the text model's config inside its own.
static bool read_config(const JsonFile *file, EncoderConfig *c, Error *error) {
    json_t *inner = json_object_get(file->root, "text_config");
    if (!json_is_object(inner))
        return read_text_config(file, c, error);
    json_auto_t *text = json_copy(inner);
    json_object_set(text, "projection_dim", json_object_get(file->root, "projection_dim"));
    json_object_set(text, "has_projection", json_object_get(file->root, "has_projection"));
    return config_supports(file, JSON_OPTIONAL, json_pack("{s:s}", "model_type", "clip"), error) &&
           read_text_config(&(JsonFile){text, file->path}, c, error);
}

static Tensor self_attention(Graph *g, const EncoderConfig *config, Tensor x) {
    int64_t d = config->width;
    int64_t head_size = d / config->heads;
    Segment segments[] = {{"self_attn.q_proj", d}, {"self_attn.k_proj", d}, {"self_attn.v_proj", d}};
    AttentionParams causal = {
        .batch = 1, .heads = config->heads, .scale = 1 / sqrtf((float)head_size), .causal = true};
    Tensor h = graph_layer_norm(g, x, "layer_norm1", (float)config->epsilon);
    Tensor qkv = graph_joined_linear(g, h, segments, COUNT_OF(segments), true, NO_TENSOR);
    h = graph_attention(g, tensor_cols(qkv, 0, d), tensor_cols(qkv, d, d), tensor_cols(qkv, 2 * d, d),
                        NO_MASK, causal, NO_TENSOR);
    return encoder_add_projection(g, x, h, "self_attn.out_proj", true);
}

static Tensor feed_forward(Graph *g, const EncoderConfig *config, Tensor x) {
    Tensor h = graph_layer_norm(g, x, "layer_norm2", (float)config->epsilon);
    h = graph_linear(g, h, "mlp.fc1", config->hidden_width, NO_TENSOR);
    h = graph_activation(g, config->activation, h, NO_TENSOR, NO_TENSOR);
    return encoder_add_projection(g, x, h, "mlp.fc2", true);
}

static void build(Graph *g, const EncoderConfig *config, int64_t tokens, unsigned outputs) {
    graph_avoid_fp16(g);
    Tensor ids = graph_input(g, "ids", DTYPE_I32, tokens, 1);
    Tensor end = graph_input(g, "indices", DTYPE_I32, 1, 1);

    graph_scope(g, "text_model.embeddings.");
    Tensor words =
        graph_weight(g, "token_embedding.weight", graph_type(g), config->vocabulary, config->width);
    Tensor positions =
        graph_weight(g, "position_embedding.weight", DTYPE_F32, config->max_tokens, config->width);
    Tensor x = graph_add(g, tensor_rows(positions, 0, tokens), graph_gather(g, words, ids));

    for (int layer = 0; layer < config->layers; layer++) {
        if (outputs & OUTPUT_PENULTIMATE_STATES && layer == config->layers - 1)
            graph_output(g, "states", x);
        graph_scope(g, "text_model.encoder.layers.%d.", layer);
        graph_begin_block(g);
        x = feed_forward(g, config, self_attention(g, config, x));
        graph_end_block(g);
    }
    graph_scope(g, "text_model.");
    x = graph_gather(g, x, end);
    x = graph_layer_norm(g, x, "final_layer_norm", (float)config->epsilon);
    graph_scope(g, "%s", "");
    if (outputs & OUTPUT_PROJECTED && config->has_projection)
        x = graph_joined_linear(g, x, &(Segment){"text_projection", config->projected_width}, 1, false,
                                NO_TENSOR);
    graph_output(g, "pooled", x);
}

// The position that transformers pools at.
static void find_end(const EncoderConfig *config, const int32_t *ids, int64_t tokens, int32_t *end) {
    *end = 0;
    for (int32_t i = 0; i < tokens; i++) {
        if (config->end_id == LEGACY_END_ID) {
            *end = ids[i] > ids[*end] ? i : *end;
        } else if (ids[i] == config->end_id) {
            *end = i;
            return;
        }
    }
}

const EncoderBuilder clip_builder = {
    read_config,    tokenizer_open_clip,     tokenizer_pad_as_clip_g, .tokenizer_bytes = 8 * MIB,
    .build = build, .fill_indices = find_end};
