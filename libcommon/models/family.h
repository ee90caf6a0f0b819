// A family of models: one row, which its own folder fills in.
#pragma once

#include "models/transformer.h"
#include "models/weight_naming.h"

typedef enum { TEXT_CLIP_L, TEXT_CLIP_G, TEXT_T5, TEXT_ENCODER_COUNT } TextEncoderKind;

// The names of two components, or two NULLs.
typedef struct {
    const char *encoder, *tokenizer;
} TextComponents;

enum { PIPELINE_CLASSES = 4 };

struct Family {
    const char *name;    // its folder's, such as "flux1"
    const char *title;   // for messages, such as "FLUX.1"
    const char *builtin; // a model with this kind's usual configs
    const Architecture *architecture;
    const WeightNaming *naming;
    const char *classes[PIPELINE_CLASSES]; // diffusers' names for it and its transformer
    TextComponents text[TEXT_ENCODER_COUNT];
    bool t5_is_optional;
    // The text that the transformer takes starts with the CLIPs' states, and their pooled vectors are
    // projected.
    bool takes_clip_states;
};

// NULL if no kind has this class.
const Family *family_by_class(const char *name);

// All the titles, for a message: "FLUX.1 or SD3". The text lasts as long as the process.
const char *family_titles(void);

extern const Family flux1_family, sd3_family;
extern const Family *const families[]; // ends with NULL
