// A model's text encoders, as their configs and tokenizers describe them, and the way from a text to its
// token ids. The family's row says which encoders there are.
//
//     text_encoders_read(&all, job, error);
//     text_encoders_open(&all, tokens, error);
//     text_encoder_tokenize(&all.items[0], text, ids, &needed, error);
//     text_encoders_close(&all);
#pragma once

#include "encode/job.h"
#include "models/encoders/encoder.h"

typedef struct {
    const FamilyEncoder *row;
    const EncoderBuilder *builder;
    EncoderConfig config;
    const char *config_path, *vocabulary_path;
    int64_t tokens;        // that a text is cut at, and padded to, without those that its row drops
    int64_t suffix_tokens; // that a cut text keeps
    Tokenizer *tokenizer;
    const TensorInfo *embeddings; // a language model's table
} TextEncoder;

typedef struct {
    EncodeJob *job;
    TextEncoder items[MAX_ENCODERS];
    int count;
    TextEncoder *any_length;       // the one that --max-sequence-length is for, or NULL
    const FamilyEncoder *left_out; // or NULL
    bool has_own_lengths;          // a record has no rows for padding
} TextEncoders;

// Reads the configs, and lists the job's components. `all` starts zeroed, and is to be closed even after a
// failure.
bool text_encoders_read(TextEncoders *all, EncodeJob *job, Error *error);
// Makes T5 mask its padding, and returns whether there is a T5. Call it before opening.
bool text_encoders_mask_t5(TextEncoders *all);
// Opens the tokenizers and the embedding tables, if the job has files. `tokens` is the length for
// `any_length`.
bool text_encoders_open(TextEncoders *all, int64_t tokens, Error *error);
void text_encoders_close(TextEncoders *all);

// `recipe` gets all that decides a record, but for the weights. `width` is that of the record's first tensor.
bool text_encoders_hash(const TextEncoders *all, int64_t width, Hash *recipe, Error *error);

// How many tokens the encoder reads at most.
static inline int64_t text_encoder_id_count(const TextEncoder *encoder) {
    return encoder->row->dropped_tokens + encoder->tokens;
}

// Fills `ids` with that many, for the text inside its chat template if it has one. `needed` gets the `tokens`
// that would hold all of that.
bool text_encoder_tokenize(const TextEncoder *encoder, const char *text, int32_t *ids, int64_t *needed,
                           Error *error);
// Fails for a text that cannot be encoded. `needed` is the last encoder's, which reads the furthest.
bool text_encoders_check(const TextEncoders *all, const char *text, int64_t *needed, Error *error);
// How many of the last encoder's tokens the record of such a text holds.
int64_t text_encoders_rows(const TextEncoders *all, int64_t needed);
