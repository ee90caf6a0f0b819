// A model's text encoders and their tokenizers, which turn one text into its record. The family's row says
// which encoders there are and how their outputs make the record's tensors.
//
//     text_encoders_read(&all, job, error);
//     text_encoders_prepare(&all, tokens, &recipe, error);
//     text_encoders_build(&all);
//     text_encoders_start(&all, item, error);               // once the runtime has started
//     text_encoders_finish(&all, item, &record, error);
//     text_encoders_close(&all);
#pragma once

#include "encode/job.h"
#include "models/encoders/encoder.h"

typedef struct {
    const FamilyEncoder *row;
    const EncoderBuilder *builder;
    EncoderConfig config;
    const char *config_path, *vocabulary_path;
    int64_t tokens;
    Tokenizer *tokenizer;
    Graph *graph;
    int32_t *ids, *indices;        // the graph's inputs
    const CacheTensor *ids_tensor; // of the record being stored, while `ids` may hold the next text's
} TextEncoder;

// Where a TextBlock lies in its tensor.
typedef struct {
    const TextEncoder *encoder;
    const char *output; // of its graph
    const CacheTensor *tensor;
    int64_t row, column, rows, width;
} PlacedBlock;

typedef struct {
    EncodeJob *job;
    TextEncoder items[MAX_ENCODERS];
    int count;
    TextEncoder *any_length;       // the one that --max-sequence-length is for, or NULL
    const FamilyEncoder *left_out; // or NULL
    CacheRecord record;            // the composed tensors, then each encoder's ids
    int64_t record_bytes;          // before compression
    PlacedBlock blocks[MAX_TEXT_TENSORS * 2 * MAX_TEXT_BLOCKS];
    int block_count;
    char *staging; // for a block that is narrower than its tensor
} TextEncoders;

// Reads the configs, and lists the job's components. `all` starts zeroed, and is to be closed even after a
// failure.
bool text_encoders_read(TextEncoders *all, EncodeJob *job, Error *error);
void text_encoders_close(TextEncoders *all);

// Opens the tokenizers, lays out the record, and notes both in the job's settings. `tokens` is the length for
// `any_length`. `recipe` gets all that decides a record, but for the weights.
bool text_encoders_prepare(TextEncoders *all, int64_t tokens, Hash *recipe, Error *error);

// Fails for a text that cannot be encoded. `needed` gets the length that would hold all of it in the last
// encoder, which reads the furthest.
bool text_encoders_check(const TextEncoders *all, const char *text, int64_t *needed, Error *error);

// In the job's runtime. Returns the host memory that it takes.
int64_t text_encoders_build(TextEncoders *all);

// An Encoder's functions, whose state is a TextEncoders. The first starts the last encoder, which is the
// slowest.
bool text_encoders_start(void *all, const EncodeItem *item, Error *error);
bool text_encoders_finish(void *all, const EncodeItem *item, CacheRecord *record, Error *error);
