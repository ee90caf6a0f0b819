// The text encoders' builders, by the PartKind that a family's row names. Only dit-text-encode links them.
#pragma once

#include "models/family.h"
#include "text/tokenizer.h"

typedef struct {
    int64_t vocabulary, width, layers, heads, hidden_width;
    int64_t max_tokens; // 0 for an encoder that takes any length
    double epsilon;

    // CLIP
    bool has_projection; // without, the projected width is the width
    int64_t projected_width, end_id;
    Activation activation;

    // T5
    int64_t head_size;             // times the heads, it need not be the width
    int64_t buckets, max_distance; // of the relative position bias
} EncoderConfig;

typedef struct {
    // Absent keys take transformers' defaults.
    bool (*read_config)(const JsonFile *file, EncoderConfig *config, Error *error);
    bool (*open_tokenizer)(const char *path, const char *merges_path, Tokenizer **tokenizer, Error *error);
    // Makes the tokenizer of TokenizerForm.stand_in this encoder's.
    void (*adapt_stand_in)(Tokenizer *tokenizer);
    // A graph for one text, from the input "ids" (int32 [tokens, 1], each below `vocabulary`) to `outputs`, a
    // set of EncoderOutputs. The states are named "states", and the vector "pooled".
    void (*build)(Graph *g, const EncoderConfig *config, int64_t tokens, unsigned outputs);
    // Fills its other input, "indices", with at most 2 * tokens values.
    void (*fill_indices)(const EncoderConfig *config, const int32_t *ids, int64_t tokens, int32_t *indices);
} EncoderBuilder;

extern const EncoderBuilder clip_builder, t5_builder;
extern const EncoderBuilder *const encoder_builders[PART_COUNT]; // NULL for the other parts
