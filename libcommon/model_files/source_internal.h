// What source.c, source_config.c and source_fingerprint.c share.
#pragma once

#include "model_files/source.h"
#include "model_files/weight_view.h"

typedef enum {
    PLACE_MODEL,
    PLACE_VAE,
    PLACE_T5,
    PLACE_CLIP_L,
    PLACE_CLIP_G,
    PLACE_TOKENIZER,
    PLACE_COUNT
} LocationKind;

enum { MAX_COMPONENT_FILES = 4 };

typedef struct {
    LocationKind override;
    const char *title;
    const char *config;      // or NULL
    const char *weight_stem; // or NULL; with the next
    PartKind part;
    const char *files[MAX_COMPONENT_FILES]; // that a tokenizer may have
} ComponentKind;

// Encoders and tokenizers are each in the order of TextEncoderKind.
enum {
    TRANSFORMER,
    VAE,
    SCHEDULER,
    ENCODERS,
    TOKENIZERS = ENCODERS + TEXT_ENCODER_COUNT,
    COMPONENT_COUNT = TOKENIZERS + TEXT_ENCODER_COUNT
};

typedef struct {
    const ComponentKind *kind;
    const char *name;     // NULL if the model has no such part
    ModelLocation *place; // NULL until it is located, and for a part of a built-in model
    char *directory;      // for a lone file, the one it lies in
    JsonFile config;
    bool has_inferred_config, has_borrowed_config;
    bool is_borrowed; // CLIP-L's tokenizer, standing in for CLIP-G's
    TensorFiles *tensors;
    char *paths[MAX_COMPONENT_FILES];
} Component;

struct ModelSource {
    ModelLocation places[PLACE_COUNT];
    ModelLocation
        above; // the nearest folder with tokenizers above a single file; it has no name if there is none
    json_t *builtin; // or NULL
    char *variant;   // as model_source_variant gives it
    bool variant_is_given;
    const Family *pipeline;
    Component components[COMPONENT_COUNT];
};

// Finds the component of this name, and where its files are to be.
bool source_locate(ModelSource *source, const char *name, Component **located, Error *error);
bool source_require_file(const Component *component, const char *name, Error *error);
// Whether a tokenizer is vocab.json and merges.txt, and not tokenizer.json, which is all that transformers 5
// saves.
bool source_has_vocab_file(const Component *component);
