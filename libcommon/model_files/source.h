// Finds a model's files, given a diffusers folder, a single file, a hub id in the Hugging Face cache, or a
// built-in name. Whatever their form, the configs and tensors that it gives are as diffusers would save them.
//
//     ModelSource *source;
//     const JsonFile *config;
//     const TensorFiles *files;
//     model_source_open(&options, &source, error);
//     model_source_config(source, "vae", &config, error);
//     model_source_tensors(source, "vae", &files, error);
//     model_source_close(source);
//
// A component's `name` is that of its folder in a pipeline: "transformer", "vae", "scheduler", or one of a
// FamilyEncoder. Each is looked for when it is first asked for, so a folder needs only those that a
// tool uses. What these calls give lasts until the source is closed. One thread at a time uses a source.
#pragma once

#include "base/hash.h"
#include "base/json.h"
#include "cli/options.h"
#include "models/family.h"

// Each is NULL when not given.
typedef struct {
    const char *model; // --model
    const char
        *parts[PART_COUNT];   // from PART_VAE on: what each part's flag names in place of the model's own
    const char *variant;      // --model-variant
    const json_t *remembered; // set by model_options_recall
} ModelOptions;

extern Option model_options[];

// Whether a text encoder or a tokenizer is given separately.
bool model_options_name_text_part(const ModelOptions *options);

typedef struct ModelSource ModelSource;

// Fails with STATUS_USAGE when no model is named. A model of no known family is refused, and so is a part
// of another model.
bool model_source_open(const ModelOptions *options, ModelSource **source, Error *error);
void model_source_close(ModelSource *source); // accepts NULL

// An absolute path or a hub id, which finds the same model from any folder. A built-in name, which a folder
// would hide, is given only for a model with no files.
const char *model_source_name(const ModelSource *source);

// For a result to record: a hub id, or the name of the file or folder without its path. The caller frees it.
char *model_source_title(const ModelSource *source);

// Those in configs/models/ have configs. Their other files are their hub id's, where those are in its cache.
bool model_source_is_builtin(const ModelSource *source);
// False for a component that is only described, or whose location is not found.
bool model_source_has_files(ModelSource *source, const char *name);

// What --model-variant says, or else what a built-in name or a published model's hub id implies; or NULL.
const char *model_source_variant(const ModelSource *source);

// Whether its own files say which variant it is, and no flag does.
bool model_source_states_variant(const ModelSource *source);

// A new reference to a setting of its pipeline's model_index.json, or NULL.
json_t *model_source_index_value(const ModelSource *source, const char *key);

const Family *model_source_family(const ModelSource *source);
// The name of the part's component, and for PART_TOKENIZER the first tokenizer's. NULL for an encoder that
// the model does without; one whose files are merely missing is still named.
const char *model_source_component(const ModelSource *source, PartKind part);

// For a cache to remember: a new object with the model and its separate parts, by such names.
json_t *model_source_to_json(ModelSource *source);
// Fills what `options` lacks from such an object, which may be NULL and must outlive them. The parts that
// were remembered with another model than the one given are not used, unless it has the same transformer,
// or is a bare transformer of the same family.
void model_options_recall(ModelOptions *options, const json_t *remembered);

// Recalls and opens. A fault in what is remembered, and not in a flag, is reported with the cache's folder.
bool model_source_open_recalled(const ModelOptions *given, const json_t *remembered, const char *cache,
                                ModelSource **source, Error *error);

// config.json, or the scheduler's scheduler_config.json.
bool model_source_config(ModelSource *source, const char *name, const JsonFile **config, Error *error);
// The transformer's config, used as its variant is.
bool model_source_transformer(ModelSource *source, TransformerConfig *config, Error *error);
bool model_source_tensors(ModelSource *source, const char *name, const TensorFiles **files, Error *error);
// For a plan, which needs no weights but depends on their types: NULL where that call would fail.
const TensorFiles *model_source_tensors_if_any(ModelSource *source, const char *name);

typedef struct {
    char *path;        // vocab.json or tokenizer.json
    char *merges_path; // with vocab.json, else NULL
    bool is_stand_in;  // they are those of TokenizerForm.stand_in
} TokenizerFiles;

bool model_source_tokenizer(ModelSource *source, const char *name, const TokenizerFiles **files,
                            Error *error);
// Whether a tokenizer is one that nobody named, found above the model's file.
bool model_source_is_from_above(ModelSource *source, const char *name);

// Changes with the component's config or weights, and not with its place or its sharding. It reads a few KiB
// of each tensor. For a tokenizer, it covers its vocabulary, its merges, and a config that it needs.
bool model_source_fingerprint(ModelSource *source, const char *name, Hash *fingerprint, Error *error);
// The same without the config, which is the whole fingerprint where a single file has none.
bool model_source_weights_fingerprint(ModelSource *source, const char *name, Hash *fingerprint, Error *error);
// A single file's fingerprint leaves out a config that it took from another folder. This mixes that into
// `hash`.
void model_source_add_borrowed_config(ModelSource *source, const char *name, Hash *hash);
