// Builds the text encoders' graphs, and runs a job's texts through them. A pass is one run of the last
// encoder's graph, which is the slowest. It takes one text, or several if they are a language model's and its
// weights are streamed. Either way, a record depends on no other text and not on the budget.
#pragma once

#include "encode/text_record.h"

typedef struct {
    const RecordLayout *layout;
    const Graph *graphs[MAX_ENCODERS - 1]; // of the encoders before the last; its own are in the items
    int32_t *ids, *indices;                // the graphs' inputs
    float *embeddings, *angles;
    float *lane_angles; // with EncoderConfig.has_lane_angles
} TextPasses;

// The size of the graph for a text whose record has this many rows: its item's `shape`.
int64_t text_passes_tokens(const TextEncoders *encoders, int64_t rows);

// Builds the graphs in the job's runtime, and gives each item its graph and lane. `passes` starts zeroed.
Encoder text_passes_build(TextPasses *passes, RecordLayout *layout);
void text_passes_release(TextPasses *passes);
