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
// A component's `name` is that of its folder in a pipeline: "transformer", "vae", "scheduler", or one that
// model_source_text gives. Each is looked for when it is first asked for, so a folder needs only those that a
// tool uses. What these calls give lasts until the source is closed. One thread at a time uses a source.
#pragma once

#include "base/hash.h"
#include "base/json.h"
#include "cli/options.h"
#include "model_files/identify.h"
#include "models/transformer.h"
#include "safetensors/safetensors.h"

// Each is NULL when not given.
typedef struct {
    const char *model;        // --model
    const char *vae;          // --vae: a folder or a file, in place of the model's own
    const char *t5xxl;        // --t5xxl; for SD3 it may be "none"
    const char *clip_l;       // --clip-l
    const char *clip_g;       // --clip-g, which FLUX.1 refuses
    const char *tokenizer;    // --tokenizer: a folder
    const char *variant;      // --model-variant
    const json_t *remembered; // set by model_options_recall
} ModelOptions;

extern const Option model_options[];

typedef struct ModelSource ModelSource;

// Fails with STATUS_USAGE when no model is named. Pipelines other than FLUX.1 and SD3 are refused.
bool model_source_open(const ModelOptions *options, ModelSource **source, Error *error);
void model_source_close(ModelSource *source); // accepts NULL

// An absolute path, a hub id or a built-in name: it finds the same model from any folder.
const char *model_source_name(const ModelSource *source);

// For a result to record: a hub id, or the name of the file or folder without its path. The caller frees it.
char *model_source_title(const ModelSource *source);

// Those in configs/models/ have configs, but no weights or tokenizers.
bool model_source_is_builtin(const ModelSource *source);

// What --model-variant says, or else what a built-in name or a published model's hub id implies; or NULL.
const char *model_source_variant(const ModelSource *source);

const Family *model_source_family(const ModelSource *source);
// NULLs for an encoder that the model does without. One whose files are merely missing is still named.
TextComponents model_source_text(const ModelSource *source, TextEncoderKind kind);

// For a cache to remember: a new object with the model and its separate parts, by such names.
json_t *model_source_to_json(ModelSource *source);
// Fills what `options` lacks from such an object, which may be NULL and must outlive them. The parts that
// were remembered with another model than the one given are not used, unless it has the same transformer.
void model_options_recall(ModelOptions *options, const json_t *remembered);

// config.json, or the scheduler's scheduler_config.json.
bool model_source_config(ModelSource *source, const char *name, const JsonFile **config, Error *error);
// The transformer's config, used as its variant is.
bool model_source_transformer(ModelSource *source, TransformerConfig *config, Error *error);
bool model_source_tensors(ModelSource *source, const char *name, const TensorFiles **files, Error *error);
// For a plan, which needs no weights but depends on their types: NULL where that call would fail.
const TensorFiles *model_source_tensors_if_any(ModelSource *source, const char *name);
// The path of a tokenizer's file, such as T5's "tokenizer.json", which must exist.
bool model_source_file(ModelSource *source, const char *name, const char *file, const char **path,
                       Error *error);
// As tokenizer_open_clip takes them.
bool model_source_clip_tokenizer(ModelSource *source, const char *name, const char **path,
                                 const char **merges_path, Error *error);

// Whether CLIP-G's tokenizer, whose files have been asked for, is CLIP-L's and so needs another pad token.
bool model_source_borrows_clip_g_tokenizer(const ModelSource *source);
// Whether a tokenizer is one that nobody named, found above the model's file.
bool model_source_is_from_above(ModelSource *source, const char *name);

// Changes with the component's config or weights, and not with its place or its sharding. It reads a few KiB
// of each tensor. For a tokenizer, it covers its vocabulary and merges, and CLIP-G's config.
bool model_source_fingerprint(ModelSource *source, const char *name, Hash *fingerprint, Error *error);
// The same without the config, which is the whole fingerprint where a single file has none.
bool model_source_weights_fingerprint(ModelSource *source, const char *name, Hash *fingerprint, Error *error);
// A single file's fingerprint leaves out a config that it took from another folder. This mixes that into
// `hash`.
void model_source_add_borrowed_config(ModelSource *source, const char *name, Hash *hash);
