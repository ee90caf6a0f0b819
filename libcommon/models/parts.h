// The parts that models are made of, in one table: the flag that gives each one separately, the setting under
// which a cache remembers that, and how its files are recognised. Families name their parts by PartKind. The
// parts' graphs are in other tables (encoders/encoder.h, vae/vae.h), so this one links no encoder.
#pragma once

#include "base/json.h"
#include "safetensors/safetensors.h"

// The flag with which texts are encoded with their padding masked.
#define TEXT_MASK_FLAG "apply-t5-attn-mask"

// The transformer's flag is --model, which also holds every part whose own flag is not given. The text
// encoders run from PART_FIRST_TEXT up to PART_TOKENIZER, which stands for all of a model's tokenizers.
typedef enum {
    PART_TRANSFORMER,
    PART_VAE,
    PART_T5,
    PART_CLIP_L,
    PART_CLIP_G,
    PART_LANGUAGE_MODEL,
    PART_TOKENIZER,
    PART_COUNT,
    PART_FIRST_TEXT = PART_VAE + 1
} PartKind;

// The files of a text encoder's tokenizer.
typedef struct {
    bool is_bpe;                  // so it may be vocab.json and merges.txt, in place of tokenizer.json
    bool is_byte_level;           // a BPE that marks no word's end, and whose added tokens matter
    bool may_lie_beside;          // an encoder that is given separately, or above it
    bool needs_config;            // tokenizer_config.json
    PartKind stand_in;            // the encoder whose tokenizer serves where this one is missing, or 0
    const char *comfy_folders[4]; // in a ComfyUI checkout, in the package around one, or in its comfy/
} TokenizerForm;

typedef struct {
    const char *flag;    // "--clip-l"
    const char *aliases; // of the flag, as in an Option
    const char *setting; // "clip_l", in a cache and in a config file
    const char *title, *short_title;
    const char *weight_stem; // STEM.safetensors, in its folder

    // For a network that may be saved with an output head or a vision tower, which are not used. Each list
    // ends with NULL.
    const char *unused_prefixes[5]; // of their tensors
    const char *body_prefixes[4];   // of the others; the first that fits is taken off

    // For a single file, which has no config.
    const char *bundle_prefixes[5]; // of its tensors in a file with other parts too; ends with NULL
    const char *omitted_prefix;     // what transformers 5 leaves off the start of its tensors' names
    const char *markers[2];         // pieces of tensors' names; under diffusers' names it has the first
    const char *width_tensor;       // tells apart the parts that have the same markers,
    int64_t published_width;        // by having this many elements
    const char *projection;         // a tensor that such a file may lack; "has_projection" is then false
    bool shapes_give_config;        // at any size, so no config is ever borrowed
    // Puts the tensors' sizes into a published config. Returns false if what shapes cannot show does not
    // follow from them either, by the published models' rules.
    bool (*infer_config)(json_t *config, const TensorFiles *files);

    // For a text encoder.
    const char *ids_tensor; // holds its token ids in a text record
    TokenizerForm tokenizer;
} Part;

extern const Part model_parts[PART_COUNT];
