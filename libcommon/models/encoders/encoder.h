// The text encoders' builders, by the PartKind that a family's row names. Only dit-text-encode links them.
#pragma once

#include "engine/graph/layers.h"
#include "models/family.h"
#include "text/tokenizer.h"

#include <stdio.h>

typedef struct {
    int64_t vocabulary, width, layers, heads, hidden_width;
    int64_t max_tokens; // 0 for an encoder that takes any length
    int64_t head_size;  // not CLIP's; times the heads, it need not be the width
    double epsilon;

    // CLIP
    bool has_projection; // without, the projected width is the width
    int64_t projected_width, end_id;
    Activation activation;

    // T5
    int64_t buckets, max_distance; // of the relative position bias
    bool masks_padding;            // as keys; the graph then has the input "length", int32 [1, 1]

    // A language model
    int64_t key_heads;
    bool has_qk_norm, is_vl;
    double rope_theta;
    // Those that it gives side by side, in ascending order, each as the count of layers before it.
    int states[MAX_KEPT_STATES];
    int state_count;
    int64_t dropped_tokens; // that the states have no rows for
    bool has_lane_angles;   // since the positions depend on where a text's padding begins
} EncoderConfig;

// A language model's embedding table stays in its file, and one graph may encode several texts, each in a
// lane of its own. Lanes share nothing but the weights, so a streamed weight is fetched once for all of them,
// and yet a text's states have the same bits in any lane, whatever the other lanes hold.
typedef struct {
    const char *embedding_table; // [vocabulary, width]
    // Sets the config's states to those that the family takes, if it is that family's encoder. `path` is the
    // config's.
    bool (*choose_states)(const Family *family, const FamilyEncoder *row, const char *path,
                          EncoderConfig *config, Error *error);
    // Each lane has the inputs "embeddings" (fp32 [tokens, width]) and "length" (int32 [1, 1]; later tokens
    // are padding, which is masked as keys), and the output "states". They share the input "angles", unless
    // has_lane_angles.
    void (*build)(Graph *g, const EncoderConfig *config, int64_t tokens, int lanes);
    // [tokens, head_size], of which the first rows serve for fewer tokens.
    void (*fill_angles)(const EncoderConfig *config, int64_t tokens, float *angles);
} LanguageModel;

typedef struct {
    // Absent keys take transformers' defaults.
    bool (*read_config)(const JsonFile *file, EncoderConfig *config, Error *error);
    bool (*open_tokenizer)(const char *path, const char *merges_path, Tokenizer **tokenizer, Error *error);
    // Makes the tokenizer of TokenizerForm.stand_in this encoder's.
    void (*adapt_stand_in)(Tokenizer *tokenizer);
    int64_t tokenizer_bytes; // what the published tokenizer leaves resident, for a plan that has none to open

    const LanguageModel *language_model; // in place of the next two; or NULL
    // A graph for one text, from the input "ids" (int32 [tokens, 1], each below `vocabulary`) to `outputs`, a
    // set of EncoderOutputs. The states are named "states", and the vector "pooled".
    void (*build)(Graph *g, const EncoderConfig *config, int64_t tokens, unsigned outputs);
    // Fills its other input, "indices", with at most 2 * tokens values.
    void (*fill_indices)(const EncoderConfig *config, const int32_t *ids, int64_t tokens, int32_t *indices);
} EncoderBuilder;

extern const EncoderBuilder clip_builder, t5_builder, qwen3_builder;
extern const EncoderBuilder *const encoder_builders[PART_COUNT]; // NULL for the other parts

typedef struct {
    char text[32];
} LaneName;

// The name of a lane's input or output. The first lane's is `name` itself.
static inline LaneName encoder_lane_name(const char *name, int lane) {
    LaneName result;
    snprintf(result.text, sizeof result.text, lane ? "%s.%d" : "%s", name, lane);
    return result;
}

// x + the linear layer NAME of h, in fp32. A residual stream may grow to tens of thousands, where bf16 would
// lose each layer's smaller terms.
static inline Tensor encoder_add_projection(Graph *g, Tensor x, Tensor h, const char *name, bool has_bias) {
    Tensor y = graph_tensor(g, DTYPE_F32, x.rows, x.cols);
    return graph_add(g, x, graph_joined_linear(g, h, &(Segment){name, x.cols}, 1, has_bias, y));
}
