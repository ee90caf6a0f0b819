// Composes a text's record of its encoders' outputs, as the family's row says.
#pragma once

#include "encode/text_encoders.h"

// Where a TextBlock lies in its tensor.
typedef struct {
    const TextEncoder *encoder;
    const char *output; // of its graph
    const CacheTensor *tensor;
    int64_t row, column, rows, width;
} PlacedBlock;

typedef struct {
    const TextEncoders *encoders;
    CacheRecord record; // of the longest text: the composed tensors, then each encoder's ids
    const CacheTensor *ids[MAX_ENCODERS]; // in the order of the encoders
    PlacedBlock blocks[MAX_TEXT_TENSORS * 2 * MAX_TEXT_BLOCKS];
    int block_count;
    char *staging; // for a block that is narrower than its tensor
} RecordLayout;

// Notes the sizes in the job's settings, and fails if the transformer takes others. `layout` starts zeroed,
// and is to be released even after a failure.
bool text_record_lay_out(RecordLayout *layout, const TextEncoders *encoders, Error *error);
// Gives the record its data, for as many rows as the last encoder's largest graph gives. Returns the host
// memory that this takes.
int64_t text_record_allocate(RecordLayout *layout, int64_t most_rows);
void text_record_release(RecordLayout *layout);

// `rows` comes from text_encoders_rows. The record shares the layout's data, and the bytes are before
// compression.
CacheRecord text_record_of_rows(const RecordLayout *layout, int64_t rows);
int64_t text_record_bytes(const RecordLayout *layout, int64_t rows);

// Waits for the encoder's graph, and puts one lane's outputs into the record.
bool text_record_read(const RecordLayout *layout, const TextEncoder *encoder, const Graph *g, int lane,
                      Error *error);
