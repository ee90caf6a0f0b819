// Inside a ModelSource. A component is one folder of a diffusers pipeline, or what stands for it. The files
// build on each other in this order: components.c finds a component's files, component_config.c gives its
// config, component_fingerprint.c its hashes, and source.c opens the whole.
#pragma once

#include "model_files/location.h"
#include "model_files/source.h"

#define CONFIG_FILE "config.json"

typedef enum { COMPONENT_NETWORK, COMPONENT_TOKENIZER, COMPONENT_SCHEDULER } ComponentKind;

typedef struct {
    const char *name;
    ComponentKind kind;
    PartKind part;           // for a tokenizer, its encoder
    ModelLocation *location; // NULL until it is located, and for a part of a built-in model
    char *directory;         // for a single file, the one it lies in
    JsonFile config;
    bool has_inferred_config, has_borrowed_config;
    TensorFiles *tensors;
    TokenizerFiles tokenizer;
} Component;

struct ModelSource {
    ModelLocation locations[PART_COUNT]; // what each flag names
    ModelLocation above; // the nearest folder with tokenizers above a single file; nameless if there is none
    ModelLocation near_encoder; // likewise at or above a separate encoder
    json_t *builtin;            // or NULL
    const Family *family;
    const Variant *variant; // as model_source_variant gives it
    bool variant_is_given;
    Component components[3 + 2 * MAX_ENCODERS]; // the transformer first
    int component_count;
};

// Finds the component of this name, and where its files are to be.
bool component_locate(ModelSource *source, const char *name, Component **located, Error *error);

// The path of a file that a located component must have, which the caller frees; or NULL after a failure.
char *component_file(const Component *component, const char *name, Error *error);
