// A family of models is one row, which its own folder fills in and families.c lists. The row says how to know
// the family's files, which encoders it has and what it takes from them, and how its variants are used. It
// names encoders and the VAE by id only, so the trainer links none of them.
#pragma once

#include "models/parts.h"
#include "models/variant.h"
#include "models/weight_naming.h"

typedef enum { VAE_AUTOENCODER_KL, VAE_AUTOENCODER_KL_FLUX2, VAE_QWEN_IMAGE, VAE_QWEN_IMAGE_21 } VaeKind;

enum { MAX_KEPT_STATES = 12 };

// One text encoder of a family's pipeline.
typedef struct {
    PartKind part;
    const char *folder, *tokenizer_folder;
    const char *other_tokenizer_folder; // where a pipeline without that folder has the tokenizer; or NULL
    bool is_optional;                   // its flag may be "none", and model_index.json may leave it out

    // For a language model.
    const char *prompt_prefix, *prompt_suffix; // its chat template
    int kept_states[MAX_KEPT_STATES + 1]; // for OUTPUT_KEPT_STATES, each as the count of layers before it
    bool is_vl;                           // the text half of Qwen3-VL, whose weights are not Qwen3's
    const char *empty_prompt;             // what stands for one, or NULL
    int dropped_tokens; // the first ones, which are encoded but have no rows and do not count in a limit
    bool keeps_suffix;  // a long prompt is cut before the template's end, and not with it
    int pad_multiple;   // of a text's rows, up to the limit; that padding is all at position 1
} FamilyEncoder;

// What a text encoder can give. A set of them has at most one kind of states, and one vector.
typedef enum {
    OUTPUT_STATES = 1,             // [tokens, width], after the last layer and the final norm
    OUTPUT_PENULTIMATE_STATES = 2, // [tokens, width], which enter the last layer
    OUTPUT_POOLED = 4,             // [width], the state at the end-of-text token
    OUTPUT_PROJECTED = 8,          // that, after the encoder's projection
    OUTPUT_KEPT_STATES = 16,       // [tokens, count * width]: FamilyEncoder.kept_states, side by side
    OUTPUT_UNNORMED_STATES = 32,   // [tokens, width], after the last layer and before the final norm
    OUTPUT_ANY_STATES =
        OUTPUT_STATES | OUTPUT_PENULTIMATE_STATES | OUTPUT_KEPT_STATES | OUTPUT_UNNORMED_STATES,
} EncoderOutput;

typedef struct {
    PartKind encoder;
    EncoderOutput output;
} TextBlock;

enum { MAX_ENCODERS = 3, MAX_TEXT_BLOCKS = 4, MAX_CLASSES = 4, MAX_MARKERS = 4 };

// How one tensor of a text record is composed of the encoders' outputs. The blocks of each list lie side by
// side. An encoder that is left out gives zeros, for as many tokens as the first encoder has.
typedef struct {
    const char *name;                       // in the cache, and of the graph's input
    const char *width_key;                  // in the transformer's config
    TextBlock leading[MAX_TEXT_BLOCKS + 1]; // the first rows, if any, padded with zeros to the width
    TextBlock blocks[MAX_TEXT_BLOCKS + 1];  // the other rows, which set the width
} TextRecipe;

// Each list in a row ends with a zeroed entry.
struct Family {
    const char *name;  // its folder's, such as "flux1"
    const char *title; // for messages, such as "FLUX.1"
    const Architecture *architecture;
    const WeightNaming *naming;

    const char *classes[MAX_CLASSES + 1]; // diffusers' names for its pipelines, the usual one first
    double guidance_offset;               // the pipelines' guidance_scale, less the guidance as dit counts it
    const char *guidance_argument;        // where the pipeline does not call it guidance_scale; or NULL
    bool is_modular;            // its pipeline is made of blocks, with a guider that holds the scale
    const char *index_settings; // JSON: keys of model_index.json, each with the one value that is supported
    bool may_lack_scheduler;    // a folder without one is sampled as the published model is
    const char *markers[MAX_MARKERS + 1]; // tensors that a single file has all of, under diffusers' names
    // Puts the sizes of a single file's tensors into the first variant's config (models/inferred_config.h).
    void (*infer_config)(json_t *config, const TensorFiles *files);

    VaeKind vae;
    FamilyEncoder encoders[MAX_ENCODERS + 1]; // the one that reads the most tokens is last
    TextRecipe text[MAX_TEXT_TENSORS + 1];

    const Variant *variants; // the first has the family's usual configs
    // The name of the first variant that has this config's layers.
    const char *(*variant_of_layers)(const TransformerConfig *config);
};

extern const Family *const families[]; // ends with NULL

// By the class of a pipeline or of a transformer; NULL if no family has it.
const Family *family_by_class(const char *name);

// NULL if the family has no such encoder.
const FamilyEncoder *family_encoder(const Family *family, PartKind part);
// "Qwen3-VL", or else its part's title.
const char *family_encoder_title(const FamilyEncoder *encoder);
// The set of EncoderOutputs that its text records take from that encoder.
unsigned family_encoder_outputs(const Family *family, PartKind part);

// All the titles, for a message: "FLUX.1 or SD3". The text lasts as long as the process.
const char *family_titles(void);
// Likewise, of those that have this encoder, or may do without it. The caller frees it; NULL if there is
// none.
char *family_titles_with(PartKind encoder, bool as_optional);
