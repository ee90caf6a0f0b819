// The cache that the preparing tools fill and the trainer reads: its settings and its tensor records.
// samples.h has the sample list, keys.h leads from a sample to its records, and FORMAT.md gives the bytes.
//
//     Cache *cache = cache_open("cache", CACHE_READ, error);
//     SampleList list;
//     cache_load_samples(cache, NULL, &list, error);
//     cache_check_complete(cache, &list, error);
//     CacheTensor text = {"text", DTYPE_F32, 2, {512, 4096}, buffer};
//     cache_read(cache, CACHE_TEXTS, cache_text_key(cache, list.samples[0].captions[0]), &text, 1, error);
//
// A process opens a cache once at a time, and does not use the handle after fork. Threads may share the
// handle, except while one of them changes the settings. Any number of processes may read and write at once.
// No transaction outlives a call, and no page of the file stays resident after one.
#pragma once

#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"

#include <jansson.h>

typedef struct Cache Cache;

typedef enum {
    CACHE_READ,   // creates no file and changes no data
    CACHE_WRITE,  // an existing cache
    CACHE_CREATE, // makes the folder and the cache if they are missing
    CACHE_ALONE,  // as CACHE_WRITE, and fails with "try again" while another process has it open
} CacheMode;

bool cache_exists(const char *folder);

// NULL if the cache is missing, cut short, not ours, or of a newer version.
Cache *cache_open(const char *folder, CacheMode mode, Error *error);

// Accepts NULL. Records that were put but not committed are lost.
void cache_close(Cache *cache);

const char *cache_folder(const Cache *cache);
int64_t cache_bytes(const Cache *cache); // of its data file
// The free pages inside that file, which new records fill before it grows.
bool cache_spare_bytes(Cache *cache, int64_t *bytes, Error *error);

// Settings

// A string: an absolute path or a hub id. Separate parts have such settings too (models/parts.h).
#define CACHE_MODEL "model"
#define CACHE_MODEL_VARIANT "model_variant" // string, if --model-variant was given
// Strings that change whenever an encoder's output could: weights, tokenizer, sequence length, precision.
// Record keys derive from them.
#define CACHE_VAE_ID "vae_id"
#define CACHE_TEXT_ID "text_id"
#define CACHE_TEXT_FAMILY "text_family" // string: the family of models that the texts are for
#define CACHE_TEXT_MASKED "text_masked" // true, if they were encoded with --apply-t5-attn-mask
// Strings: the dtype_name of each encoder's stored output.
#define CACHE_VAE_PRECISION "vae_precision"
#define CACHE_TEXT_PRECISION "text_precision"
// What the trainer needs to know of the encoders without their files: reals, then integers.
#define CACHE_VAE_SCALING_FACTOR "vae_scaling_factor"
#define CACHE_VAE_SHIFT_FACTOR "vae_shift_factor"
#define CACHE_VAE_FEATURE_MEAN "vae_feature_mean" // arrays of reals, for a VAE with a batch norm
#define CACHE_VAE_FEATURE_STD "vae_feature_std"
#define CACHE_LATENT_CHANNELS "latent_channels"
#define CACHE_TEXT_TOKENS "text_tokens" // the rows of a text, or the most if each has its own
#define CACHE_WIDTH_SUFFIX "_width" // after the name of each tensor that a text record gives the transformer

#define CACHE_MAX_SEQUENCE_LENGTH "max_sequence_length" // integer, once a user has chosen one
#define CACHE_VALIDATION_PROMPTS "validation_prompts"   // array of strings
#define CACHE_RESOLUTIONS "resolutions"                 // array of integers, ascending; of the current list
#define CACHE_TRIGGER_WORD "trigger_word"               // string, if dit-bucket was given one
// An object: for a validation prompt with settings of its own, its entries (dataset/prompts.h).
#define CACHE_PROMPT_ENTRIES "prompt_entries"
#define CACHE_NEGATIVE_PROMPTS "negative_prompts" // array of strings: those of the entries
// An object: options of dit-train that a dataset description sets, by their names.
#define CACHE_TRAINING_OPTIONS "training_options"

// The settings as they were at opening, or at this handle's last update: another process's changes never
// move a running trainer to other records. The values are the cache's, and live until the next update.
const json_t *cache_settings(const Cache *cache);
const char *cache_setting_string(const Cache *cache, const char *name); // NULL if absent
int64_t cache_setting_integer(const Cache *cache, const char *name);    // 0 if absent

// Sets the keys of the object `changes` in one transaction and leaves the others; null removes a key.
bool cache_update_settings(Cache *cache, const json_t *changes, Error *error);

// Extends the validation prompts by an array of strings, dropping repeats. Call it after putting their
// records.
bool cache_append_prompts(Cache *cache, const json_t *prompts, Error *error);

// Records

// Masks are stored among the latents, and differ in the tool that makes them.
typedef enum { CACHE_LATENTS, CACHE_TEXTS, CACHE_MASKS, CACHE_TABLE_COUNT } CacheTable;

// A text record's tensors are named by the model's family.
#define CACHE_LATENT_MEAN "latent_mean" // [C, H/8, W/8], as the VAE gives it
#define CACHE_LATENT_STD "latent_std"   // [C, H/8, W/8]
#define CACHE_MASK "mask"               // [H/8, W/8], 0 to 1; a record of its own, in CACHE_MASKS

enum { CACHE_MAX_RANK = 4, CACHE_MAX_TENSORS = 32, CACHE_NAME_BYTES = 32 };

typedef struct {
    char name[CACHE_NAME_BYTES];
    DType type;
    int rank;
    int64_t shape[CACHE_MAX_RANK];
    void *data; // the caller's, dense
} CacheTensor;

typedef struct {
    int count;
    CacheTensor tensors[CACHE_MAX_TENSORS];
} CacheRecord;

int64_t cache_tensor_elements(const CacheTensor *tensor);

// Sets present[i] for each key. It sees committed records only.
bool cache_contains(Cache *cache, CacheTable table, const Hash *keys, int64_t count, bool *present,
                    Error *error);

typedef enum { RECORD_ABSENT, RECORD_SOUND, RECORD_DAMAGED } RecordState;

// Reads the whole record, for its checksums.
bool cache_examine(Cache *cache, CacheTable table, Hash key, RecordState *state, Error *error);

// What makes a table's missing or damaged records, to follow "run ". The caller frees it.
char *cache_mending_command(const Cache *cache, CacheTable table);

// The names, stored types and shapes in a record, with no data.
bool cache_describe(Cache *cache, CacheTable table, Hash key, CacheRecord *record, Error *error);

// Sets rows[i] to the first dimension of the tensor `name` in record keys[i], or to 0 if there is no such
// record. It reads only the records' headers, many at a time. Fails if one is damaged or lacks that tensor.
bool cache_count_rows(Cache *cache, CacheTable table, const Hash *keys, int64_t count, const char *name,
                      int64_t *rows, Error *error);

// Fills the data of each of `tensors`, in the type that it asks for, and touches none of the record's others.
// Fails if the record is absent or damaged, or if a tensor is absent or has another shape.
bool cache_read(Cache *cache, CacheTable table, Hash key, const CacheTensor *tensors, int count,
                Error *error);

// Stores the tensors in their own types, and refuses a value that is not finite. Records are committed in
// batches of about a second or 32 MiB, by any change of settings, and by cache_commit.
bool cache_put(Cache *cache, CacheTable table, Hash key, const CacheTensor *tensors, int count, Error *error);
bool cache_commit(Cache *cache, Error *error);

// Fails if cache_put would refuse the tensors.
bool cache_check_record(const CacheTensor *tensors, int count, Error *error);

// A bound on the memory that putting `count` records of up to `record_bytes` takes.
int64_t cache_write_bytes(int64_t record_bytes, int64_t count);

typedef enum { CACHE_STAGE_BUCKET, CACHE_STAGE_VAE, CACHE_STAGE_TEXT } CacheStage;

// A preparing tool's last call: commits, and touches the stage's stamp if this handle changed anything or the
// stamp is missing.
bool cache_finish(Cache *cache, CacheStage stage, Error *error);
