// The text encoders' builders, by the PartKind that a family's row names. Only dit-text-encode links them.
#pragma once

#include "models/encoders/clip.h"
#include "models/encoders/t5.h"
#include "text/tokenizer.h"

typedef struct {
    int64_t vocabulary, width, projected_width;
    int64_t max_tokens; // 0 for an encoder that takes any length
    union {
        ClipConfig clip;
        T5Config t5;
    };
} EncoderConfig;

typedef struct {
    bool (*read_config)(const JsonFile *file, EncoderConfig *config, Error *error);
    // `is_stand_in`: the files are those of TokenizerForm.stand_in.
    bool (*open_tokenizer)(const char *path, const char *merges_path, bool is_stand_in, Tokenizer **tokenizer,
                           Error *error);
    // A graph for one text, from the input "ids" to the set `outputs` (models/family.h). Those are named
    // "states" and "pooled".
    void (*build)(Graph *g, const EncoderConfig *config, int64_t tokens, unsigned outputs);
    // Its other input, which follows from the ids: at most 2 * tokens values.
    const char *index_input;
    void (*fill_indices)(const EncoderConfig *config, const int32_t *ids, int64_t tokens, int32_t *indices);
} EncoderBuilder;

extern const EncoderBuilder *const encoder_builders[PART_COUNT]; // NULL for the other parts
