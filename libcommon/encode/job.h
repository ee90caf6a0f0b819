// What the two encode jobs share. Each calls these in order:
//
//     encode_job_open(&job, &kind, options, error);
//     ... list the components ...
//     encode_job_identify(&job, recipe, error);
//     APPEND(job.items, job.count, item);                         // for all that the cache should hold
//     encode_job_select(&job, error);
//     if (job.count > 0) {
//         encode_job_open_runtime(&job, error);
//         ... build graphs ...
//         encode_job_run(&job, &encoder, error);
//     }
//     encode_job_finish(&job, error);
//     encode_job_close(&job);
#pragma once

#include "cache-format/notes.h"
#include "cache-format/samples.h"
#include "encode/encode.h"

typedef struct {
    const char *singular, *plural; // of an item
    CacheTable table;
    CacheStage stage;
    const char *id_setting, *precision_setting;
} EncodeKind;

// One record.
typedef struct {
    Hash key;
    int64_t shape;        // items that share it run through the same graph, one after another
    int64_t bytes;        // before compression
    const Sample *sample; // one that needs it, or NULL
    int variant;          // of an image
    const char *text;     // of a text
    const Graph *graph;   // that it runs through
    int lane;             // its place among the consecutive items that share one run of the graph
    bool in_every_shard;
} EncodeItem;

typedef struct {
    const EncodeKind *kind;
    const EncodeOptions *options;
    bool is_plan;
    int64_t shard, shards;
    Cache *cache;       // NULL for a plan that has none
    json_t *remembered; // the cache's settings at the start
    SampleList samples;
    ModelSource *source;
    const Family *family;
    const char *transformer_path; // of its config; NULL if that is not on this machine
    TransformerConfig transformer;
    const char *components[MAX_ENCODERS]; // whose weights it runs
    int component_count;
    bool has_files;    // false for a built-in description, which can only be planned
    DType stored_type; // of the records
    HashText id;       // of the encoder; keys derive from it
    json_t *settings;  // what the cache is to remember
    CacheNotes notes;  // likewise
    bool settings_saved;
    EncodeItem *items;
    int64_t count;
    int64_t disk_bytes, encoded, reused;
    Runtime *runtime;
} EncodeJob;

// `job` starts zeroed, and is to be closed even after a failure.
bool encode_job_open(EncodeJob *job, const EncodeKind *kind, const EncodeOptions *options, Error *error);
void encode_job_close(EncodeJob *job);

// Fails if `part` would feed the transformer `given` features where its config's `key` comes to `taken`. A
// model whose transformer is not on this machine passes.
bool encode_job_check_width(const EncodeJob *job, const char *key, int64_t taken, int64_t given,
                            const char *part, Error *error);

// Sets the id from the components' files, the stored type and `recipe`: all else that a record depends on.
bool encode_job_identify(EncodeJob *job, Hash recipe, Error *error);

// Keeps the items of this shard that the cache lacks, one for each key. A plan with nothing to do keeps them
// all.
bool encode_job_select(EncodeJob *job, Error *error);

// Restores the items' order after their shapes have changed: the largest first.
void encode_job_sort(EncodeJob *job);

// A job that stores fp32 also computes in it.
bool encode_job_open_runtime(EncodeJob *job, Error *error);

// Items are started and finished one at a time, in order.
typedef struct {
    void *state;
    const Graph *largest; // the graph that --plan describes
    int64_t host_bytes;   // that the functions below will allocate or touch
    // Reads the item's input; or NULL. After a failure the job goes on with the others, and fails at its end.
    bool (*load)(void *state, const EncodeItem *item, Error *error);
    // Queues the work.
    bool (*start)(void *state, const EncodeItem *item, Error *error);
    // Waits for it. The record's data must last until the next call of this function.
    bool (*finish)(void *state, const EncodeItem *item, CacheRecord *record, Error *error);
} Encoder;

// What a plan must leave room for: an Encoder's `host_bytes`, and the storing of the records.
RuntimeNeeds encode_job_needs(const EncodeJob *job, int64_t host_bytes);

// Binds the weights and plans; then prints the plan, or encodes and stores every item.
bool encode_job_run(EncodeJob *job, const Encoder *encoder, Error *error);

// Saves the settings if no new record has, touches the stamp and prints the counts.  Not for a plan.
bool encode_job_finish(EncodeJob *job, Error *error);

// For the two files of the job: makes the cache remember the model and the settings, once.
bool encode_job_save_settings(EncodeJob *job, Error *error);

// How many items share the run of a graph that begins with this one.
int encode_pass_items(const EncodeJob *job, const EncodeItem *first);

// "photos/a.jpg", "the caption of photos/a.jpg" or "the prompt ...". The caller frees it.
char *encode_item_name(const EncodeItem *item);
