// A model's text encoders and their tokenizers: what turns one text into its record.
//
//     text_models_read(&models, source, stored_type, error);
//     text_models_open_tokenizers(&models, source, settings, &recipe, error);
//     text_models_build(&models, runtime);
//     text_models_start(&models, text, error);               // once the runtime has started
//     text_models_finish(&models, text, &record, error);
//     text_models_close(&models);
#pragma once

#include "encode/job.h"
#include "models/encoders/clip.h"
#include "models/encoders/t5.h"
#include "text/tokenizer.h"

typedef struct {
    TextEncoderKind kind;
    TextComponents components;
    const char *config_path, *vocabulary_path;
    ClipConfig clip; // unless it is T5
    int64_t vocabulary, tokens;
    Tokenizer *tokenizer;
    Graph *graph;
    int32_t *ids;
} TextModel;

typedef struct {
    TextModel all[TEXT_ENCODER_COUNT]; // the CLIPs, then T5 if there is one
    int count, clip_count;
    TextModel *t5; // or NULL
    T5Config t5_config;
    bool takes_clip_states;
    int64_t states_width; // of the CLIPs side by side, if the text holds them
    int64_t text_width, pooled_width;
    DType type;

    Runtime *runtime;
    char *text, *pooled, *states;
    int32_t *buckets;
    int32_t *running_ids; // T5's for the text on the device, while its `ids` belong to the one being stored
} TextModels;

// Reads the configs. `models` starts zeroed, and is to be closed even after a failure. Without T5, the caller
// sets `text_width`; with it, T5's `tokens`.
bool text_models_read(TextModels *models, ModelSource *source, DType stored_type, Error *error);
void text_models_close(TextModels *models);

// Notes their fingerprints in `settings`. `recipe` gets all that decides a record, but for the weights.
bool text_models_open_tokenizers(TextModels *models, ModelSource *source, json_t *settings, Hash *recipe,
                                 Error *error);

// The rows of a record's text, and its size before compression.
int64_t text_models_rows(const TextModels *models);
int64_t text_models_record_bytes(const TextModels *models);

// Fails for a text that cannot be encoded. `needed` gets the length that would hold all of it in the last
// encoder, which reads the furthest.
bool text_models_check(const TextModels *models, const char *text, int64_t *needed, Error *error);

// Returns the host memory that it takes.
int64_t text_models_build(TextModels *models, Runtime *runtime);

// As an Encoder's two functions.
bool text_models_start(TextModels *models, const char *text, Error *error);
bool text_models_finish(TextModels *models, const char *text, EncodedRecord *record, Error *error);
