// The encoder of T5 v1.1, which gives OUTPUT_STATES. Padding takes part, unless the config masks it.
#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/encoders/encoder.h"
#include "models/supported.h"

#include <math.h>

enum { MAX_SIZE = 1 << 20, MAX_COUNT = 1 << 10 };

static bool read_config(const JsonFile *file, EncoderConfig *c, Error *error) {
    *c = (EncoderConfig){.max_distance = 128, .epsilon = 1e-6};
    ConfigSize sizes[] = {{"vocab_size", &c->vocabulary, 32128, 1, MAX_SIZE},
                          {"d_model", &c->width, 512, 1, MAX_SIZE},
                          {"num_layers", &c->layers, 6, 1, MAX_COUNT},
                          {"num_heads", &c->heads, 8, 1, MAX_COUNT},
                          {"d_kv", &c->head_size, 64, 1, MAX_COUNT},
                          {"d_ff", &c->hidden_width, 2048, 1, MAX_SIZE},
                          {"relative_attention_num_buckets", &c->buckets, 32, 4, 256},
                          {0}};
    return config_supports(file, JSON_OPTIONAL, json_pack("{s:s}", "model_type", "t5"), error) &&
           config_supports(file, JSON_REQUIRED, json_pack("{s:s}", "feed_forward_proj", "gated-gelu"),
                           error) &&
           config_supports(file, JSON_OPTIONAL,
                           json_pack("{s:s, s:b, s:b}", "dense_act_fn", "gelu_new", "is_decoder", false,
                                     "is_gated_act", true),
                           error) &&
           config_read_sizes(file, sizes, error) &&
           json_file_int(file, "relative_attention_max_distance", JSON_OPTIONAL, c->buckets / 4 + 1, MAX_SIZE,
                         &c->max_distance, error) &&
           json_file_double(file, "layer_norm_epsilon", JSON_OPTIONAL, 0, 1, &c->epsilon, error);
}

static Tensor self_attention(Graph *g, const EncoderConfig *config, Tensor x, AttentionMask mask) {
    int64_t d = config->heads * config->head_size;
    Segment segments[] = {{"SelfAttention.q", d}, {"SelfAttention.k", d}, {"SelfAttention.v", d}};
    AttentionParams unscaled = {.batch = 1, .heads = config->heads, .scale = 1};
    Tensor h = graph_rms_norm(g, x, "layer_norm", (float)config->epsilon);
    Tensor qkv = graph_joined_linear(g, h, segments, COUNT_OF(segments), false, NO_TENSOR);
    h = graph_attention(g, tensor_cols(qkv, 0, d), tensor_cols(qkv, d, d), tensor_cols(qkv, 2 * d, d), mask,
                        unscaled, NO_TENSOR);
    return encoder_add_projection(g, x, h, "SelfAttention.o", false);
}

static Tensor feed_forward(Graph *g, const EncoderConfig *config, Tensor x) {
    int64_t d = config->hidden_width;
    Segment segments[] = {{"DenseReluDense.wi_0", d}, {"DenseReluDense.wi_1", d}};
    Tensor h = graph_rms_norm(g, x, "layer_norm", (float)config->epsilon);
    h = graph_joined_linear(g, h, segments, COUNT_OF(segments), false, NO_TENSOR);
    h = graph_activation(g, ACTIVATION_GELU_TANH, tensor_cols(h, 0, d), tensor_cols(h, d, d), NO_TENSOR);
    return encoder_add_projection(g, x, h, "DenseReluDense.wo", false);
}

static void build(Graph *g, const EncoderConfig *config, int64_t tokens, unsigned outputs) {
    (void)outputs;
    graph_avoid_fp16(g);
    Tensor ids = graph_input(g, "ids", DTYPE_I32, tokens, 1);
    Tensor buckets = graph_input(g, "indices", DTYPE_I32, 2 * tokens - 1, 1);

    graph_scope(g, "shared.");
    Tensor embeddings = graph_weight(g, "weight", graph_type(g), config->vocabulary, config->width);
    Tensor x =
        graph_copy(g, graph_gather(g, embeddings, ids), graph_tensor(g, DTYPE_F32, tokens, config->width));

    // The first layer's bias serves them all.
    graph_scope(g, "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.");
    AttentionMask mask = {
        .bias =
            graph_gather(g, graph_weight(g, "weight", DTYPE_F32, config->buckets, config->heads), buckets)};
    if (config->masks_padding)
        mask.key_counts = graph_input(g, "length", DTYPE_I32, 1, 1);

    for (int layer = 0; layer < config->layers; layer++) {
        graph_begin_block(g);
        graph_scope(g, "encoder.block.%d.layer.0.", layer);
        x = self_attention(g, config, x, mask);
        graph_scope(g, "encoder.block.%d.layer.1.", layer);
        x = feed_forward(g, config, x);
        graph_end_block(g);
    }
    graph_scope(g, "encoder.");
    graph_output(g, "states", graph_rms_norm(g, x, "final_layer_norm", (float)config->epsilon));
}

// Half of a direction's buckets hold one distance each; the rest widen geometrically up to max_distance.
static int64_t distance_bucket(const EncoderConfig *config, int64_t distance) {
    int64_t count = config->buckets / 2;
    int64_t exact = count / 2;
    if (distance < exact)
        return distance;
    double share = log((double)distance / (double)exact) / log((double)config->max_distance / (double)exact);
    // A distance on a boundary (16, 32, 64) opens the next bucket, however the logarithm rounds.
    return min_i64(exact + (int64_t)(share * (double)(count - exact) + 1e-9), count - 1);
}

// The bias table's row for each key - query, from 1 - tokens to tokens - 1.
static void fill_buckets(const EncoderConfig *config, const int32_t *ids, int64_t tokens, int32_t *buckets) {
    (void)ids;
    for (int64_t offset = 1 - tokens; offset < tokens; offset++) {
        int64_t first = offset > 0 ? config->buckets / 2 : 0;
        buckets[offset + tokens - 1] = (int32_t)(first + distance_bucket(config, labs(offset)));
    }
}

static bool open_tokenizer(const char *path, const char *merges_path, Tokenizer **tokenizer, Error *error) {
    (void)merges_path;
    return tokenizer_open_t5(path, tokenizer, error);
}

const EncoderBuilder t5_builder = {read_config, open_tokenizer, .tokenizer_bytes = 8 * MIB, .build = build,
                                   .fill_indices = fill_buckets};
