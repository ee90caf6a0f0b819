// Qwen3 as a text encoder. It gives its residual stream between layers, or after the last. Qwen3-VL is the
// same on text, where its three position axes are equal, and Llama but for the norm on q and k.
#include "base/log.h"
#include "base/memory.h"
#include "models/encoders/encoder.h"
#include "models/supported.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_SIZE = 1 << 20, MAX_COUNT = 1 << 10 };

static bool read_model_type(const JsonFile *file, EncoderConfig *c, Error *error) {
    const char *type;
    if (!json_file_string(file, "model_type", JSON_REQUIRED, &type, error))
        return false;
    c->is_vl = !strcmp(type, "qwen3_vl") || !strcmp(type, "qwen3_vl_text");
    c->has_qk_norm = strcmp(type, "llama") != 0;
    return c->is_vl || !c->has_qk_norm ||
           config_supports(file, JSON_REQUIRED, json_pack("{s:s}", "model_type", "qwen3"), error);
}

static bool read_sizes(const JsonFile *file, EncoderConfig *c, Error *error) {
    bool is_qwen3 = c->has_qk_norm;
    ConfigSize sizes[] = {{"vocab_size", &c->vocabulary, is_qwen3 ? 151936 : 32000, 1, MAX_SIZE},
                          {"hidden_size", &c->width, 4096, 1, MAX_SIZE},
                          {"intermediate_size", &c->hidden_width, is_qwen3 ? 22016 : 11008, 1, MAX_SIZE},
                          {"num_hidden_layers", &c->layers, 32, 1, MAX_COUNT},
                          {"num_attention_heads", &c->heads, 32, 1, MAX_COUNT},
                          {0}};
    if (!config_read_sizes(file, sizes, error))
        return false;
    ConfigSize of_heads[] = {{"num_key_value_heads", &c->key_heads, c->heads, 1, MAX_COUNT},
                             {"head_dim", &c->head_size, is_qwen3 ? 128 : c->width / c->heads, 2, MAX_COUNT},
                             {0}};
    if (!config_read_sizes(file, of_heads, error))
        return false;
    if (c->heads % c->key_heads)
        return fail(
            error,
            "%s: \"num_key_value_heads\" does not divide \"num_attention_heads\"; restore the model's "
            "own file",
            file->path);
    return (c->head_size > 0 && c->head_size <= MAX_COUNT && c->head_size % 2 == 0) ||
           fail(error,
                "%s: a head of %" PRId64
                " features (\"head_dim\") is not supported; restore the model's own file",
                file->path, c->head_size);
}

// transformers 4 writes "rope_theta" and "rope_scaling" at the top, and 5 writes both into "rope_parameters".
static bool read_rope(const JsonFile *file, EncoderConfig *c, Error *error) {
    static const char *const places[] = {NULL, "rope_scaling", "rope_parameters"};
    for (int i = 0; i < COUNT_OF(places); i++) {
        JsonFile place = {places[i] ? json_object_get(file->root, places[i]) : file->root, file->path};
        if (!place.root || json_is_null(place.root))
            continue;
        const char *type = json_get_string(place.root, "rope_type");
        type = type ? type : json_get_string(place.root, "type");
        if (!json_is_object(place.root) || (type && strcmp(type, "default") != 0))
            return fail(
                error,
                "%s: \"%s\" asks for RoPE scaling (%.100s), which is not supported; restore the model's "
                "own file",
                file->path, places[i] ? places[i] : "rope_type", type ? type : "of no type");
        if (!json_file_double(&place, "rope_theta", JSON_OPTIONAL, 1, 1e12, &c->rope_theta, error))
            return false;
    }
    return true;
}

static bool check_layer_types(const JsonFile *file, Error *error) {
    const json_t *types = json_object_get(file->root, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (!type || strcmp(type, "full_attention") != 0)
            return fail(error,
                        "%s: \"layer_types\" has %.100s, and only full_attention is supported; restore the "
                        "model's own file",
                        file->path, type ? type : "an entry that is not a name");
    }
    return true;
}

static bool read_config(const JsonFile *whole, EncoderConfig *c, Error *error) {
    *c = (EncoderConfig){.epsilon = 1e-6};
    if (!read_model_type(whole, c, error))
        return false;
    c->rope_theta = c->is_vl ? 5e5 : 1e4;
    JsonFile text = {json_object_get(whole->root, "text_config"), whole->path};
    const JsonFile *file = c->is_vl && json_is_object(text.root) ? &text : whole;
    return config_supports(file, JSON_OPTIONAL,
                           json_pack("{s:s, s:b, s:b, s:b}", "hidden_act", "silu", "attention_bias", false,
                                     "mlp_bias", false, "use_sliding_window", false),
                           error) &&
           check_layer_types(file, error) && read_sizes(file, c, error) && read_rope(file, c, error) &&
           json_file_double(file, "rms_norm_eps", JSON_OPTIONAL, 0, 1, &c->epsilon, error);
}

// transformers gives the state after the last layer through the final norm, so no list of states has that
// one.
static bool choose_states(const Family *family, const FamilyEncoder *row, const char *path, EncoderConfig *c,
                          Error *error) {
    if (c->is_vl != row->is_vl)
        return fail(error,
                    "%s is %s's, whose weights are not %s's though they have the same shapes; give "
                    "--text-encoder the model's own %s",
                    path,
                    c->is_vl         ? "Qwen3-VL"
                    : c->has_qk_norm ? "Qwen3"
                                     : "a Llama",
                    family_encoder_title(row), family_encoder_title(row));
    c->dropped_tokens = row->dropped_tokens;
    c->has_lane_angles = row->pad_multiple > 0;
    unsigned outputs = family_encoder_outputs(family, row->part);
    if (outputs & OUTPUT_UNNORMED_STATES) {
        c->states[c->state_count++] = (int)c->layers;
        return true;
    }
    if (outputs & OUTPUT_PENULTIMATE_STATES)
        c->states[c->state_count++] = (int)max_i64(c->layers - 1, 1);
    for (const int *state = row->kept_states; *state; state++)
        c->states[c->state_count++] = *state;
    int last = c->states[c->state_count - 1];
    if (last >= c->layers)
        return fail(error,
                    "%s: \"num_hidden_layers\" is %" PRId64
                    ", and %s takes the state that enters layer %d; give "
                    "--text-encoder the model's own %s",
                    path, c->layers, family->title, last + 1, family_encoder_title(row));
    if (!c->has_qk_norm)
        log_warning(
            "%s is a Llama's, and %s was trained with Qwen3; give --text-encoder the model's own, unless "
            "this transformer was trained with that one",
            path, family->title);
    return true;
}

typedef struct {
    Tensor x;      // [tokens, width], the residual stream: fp32, since a few features pass 10,000
    Tensor length; // of the text, without its padding
    Tensor states, angles;
} Lane;

static Tensor self_attention(Graph *g, const EncoderConfig *c, const Lane *lane) {
    int64_t d = c->heads * c->head_size, kv = c->key_heads * c->head_size;
    Segment segments[] = {{"self_attn.q_proj", d}, {"self_attn.k_proj", kv}, {"self_attn.v_proj", kv}};
    RopeParams halves = {.head_size = c->head_size,
                         .query_heads = c->heads,
                         .epsilon = (float)c->epsilon,
                         .pairs_halves = true};
    AttentionParams causal = {
        .batch = 1, .heads = c->heads, .scale = 1 / sqrtf((float)c->head_size), .causal = true};
    // q, k, v = RMSNorm(x) W
    Tensor h = graph_rms_norm(g, lane->x, "input_layernorm", (float)c->epsilon);
    Tensor qkv = graph_joined_linear(g, h, segments, COUNT_OF(segments), false, NO_TENSOR);
    // q, k = RoPE(RMSNorm(q)), RoPE(RMSNorm(k)), head by head
    Tensor qk =
        graph_grouped_qk_rope(g, tensor_cols(qkv, 0, d + kv), c->has_qk_norm ? "self_attn.q_norm" : NULL,
                              c->has_qk_norm ? "self_attn.k_norm" : NULL, lane->angles, halves, NO_TENSOR);
    // x += attention(q, k, v) W_o
    h = graph_attention(g, tensor_cols(qk, 0, d), tensor_cols(qk, d, kv), tensor_cols(qkv, d + kv, kv),
                        (AttentionMask){.key_counts = lane->length}, causal, NO_TENSOR);
    return encoder_add_projection(g, lane->x, h, "self_attn.o_proj", false);
}

// x += (SiLU(h W_gate) * h W_up) W_down, where h = RMSNorm(x)
static Tensor feed_forward(Graph *g, const EncoderConfig *c, Tensor x) {
    int64_t d = c->hidden_width;
    Segment segments[] = {{"mlp.gate_proj", d}, {"mlp.up_proj", d}};
    Tensor h = graph_rms_norm(g, x, "post_attention_layernorm", (float)c->epsilon);
    h = graph_joined_linear(g, h, segments, COUNT_OF(segments), false, NO_TENSOR);
    h = graph_swiglu(g, h, 0, NO_TENSOR);
    return encoder_add_projection(g, x, h, "mlp.down_proj", false);
}

// Each half of a layer is a block, since the planner fetches a weight once for a block.
static void layer(Graph *g, const EncoderConfig *c, Lane *lanes, int count) {
    graph_begin_block(g);
    for (int i = 0; i < count; i++)
        lanes[i].x = self_attention(g, c, &lanes[i]);
    graph_end_block(g);
    graph_begin_block(g);
    for (int i = 0; i < count; i++)
        lanes[i].x = feed_forward(g, c, lanes[i].x);
    graph_end_block(g);
}

static void build(Graph *g, const EncoderConfig *c, int64_t tokens, int count) {
    graph_avoid_fp16(g);
    int64_t kept = tokens - c->dropped_tokens;
    AUTO_FREE Lane *lanes = NEW(Lane, count);
    for (int i = 0; i < count; i++) {
        Tensor angles = i == 0 || c->has_lane_angles ? graph_input(g, encoder_lane_name("angles", i).text,
                                                                   DTYPE_F32, tokens, c->head_size)
                                                     : lanes->angles;
        lanes[i] =
            (Lane){graph_input(g, encoder_lane_name("embeddings", i).text, DTYPE_F32, tokens, c->width),
                   graph_input(g, encoder_lane_name("length", i).text, DTYPE_I32, 1, 1),
                   graph_tensor(g, graph_type(g), kept, c->state_count * c->width), angles};
        graph_output(g, encoder_lane_name("states", i).text, lanes[i].states);
    }
    for (int state = 0, done = 0; state < c->state_count; state++) {
        for (; done < c->states[state]; done++) {
            graph_scope(g, "layers.%d.", done);
            layer(g, c, lanes, count);
        }
        for (int i = 0; i < count; i++)
            graph_copy(g, tensor_rows(lanes[i].x, c->dropped_tokens, kept),
                       tensor_cols(lanes[i].states, state * c->width, c->width));
    }
}

// Each step is rounded to fp32, as in transformers: at position 500 that moves an angle by up to 3e-5.
static void fill_angles(const EncoderConfig *c, int64_t tokens, float *angles) {
    for (int64_t i = 0; i < c->head_size; i += 2) {
        float frequency = 1 / powf((float)c->rope_theta, (float)i / (float)c->head_size);
        for (int64_t position = 0; position < tokens; position++) {
            float angle = (float)position * frequency;
            angles[position * c->head_size + i] = cosf(angle);
            angles[position * c->head_size + i + 1] = sinf(angle);
        }
    }
}

static const LanguageModel language_model = {"embed_tokens.weight", choose_states, build, fill_angles};

const EncoderBuilder qwen3_builder = {read_config, tokenizer_open_byte_level, .tokenizer_bytes = 24 * MIB,
                                      .language_model = &language_model};
