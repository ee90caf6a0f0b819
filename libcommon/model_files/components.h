// Inside a ModelSource. A component is one folder of a diffusers pipeline, or what stands for it. The files
// build on each other in this order: components.c finds a component's files, component_config.c gives its
// config, component_fingerprint.c its hashes, and source.c opens the whole, with source_recall.c and
// source_variant.c.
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
    bool is_misfit; // its tensors are there, and are not what the model takes
    TokenizerFiles tokenizer;
} Component;

struct ModelSource {
    ModelLocation locations[PART_COUNT]; // what each flag names
    ModelLocation above; // the nearest folder with tokenizers above a single file; nameless if there is none
    ModelLocation near_encoder; // likewise at or above a separate encoder
    json_t *builtin;            // or NULL
    const Family *family;
    int64_t text_width;     // that the transformer takes of a language model; 0 if that is not known
    const Variant *variant; // as model_source_variant gives it
    bool variant_is_given;
    const Variant *stated_variant;              // by the model's files, where no flag says otherwise; or NULL
    Component components[3 + 2 * MAX_ENCODERS]; // the transformer first
    int component_count;
};

// Finds the component of this name, and where its files are to be.
bool component_locate(ModelSource *source, const char *name, Component **located, Error *error);

// The path of a file that a located component must have, which the caller frees; or NULL after a failure.
char *component_file(const Component *component, const char *name, Error *error);

// Fails if a language model is Qwen3-VL where Qwen3 is needed, or the reverse. `files` still have their own
// names, and the vision tower.
bool component_check_vision(const ModelSource *source, const Component *component, const TensorFiles *files,
                            Error *error);

// Fails if the tensors that were given for a VAE or an encoder are another part's, or another model's.
bool component_check_fit(const ModelSource *source, const Component *component, const TensorFiles *files,
                         Error *error);

// Sets the locations of the parts that a model takes over from the one that a cache remembers. Returns that
// one's variant if this is a copy of it, or else NULL. `cached` is that model, or NULL if it does not open.
// `remembered` may be NULL too.
const char *source_recall(ModelSource *source, const json_t *remembered, ModelSource *cached);

// `given` is the flag's and `of_copy` source_recall's; either may be NULL. Fails if the flag contradicts the
// model. A variant that files can state is noted in the transformer's config, and so in what is saved.
bool source_settle_variant(ModelSource *source, const char *given, const char *of_copy, Error *error);

// NULL if only the layers can tell.
static inline const Variant *source_known_variant(const ModelSource *source) {
    return source->stated_variant ? source->stated_variant : source->variant;
}
