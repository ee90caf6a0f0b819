#include "prepare/encode.h"

#include "base/log.h"
#include "base/memory.h"
#include "cache-format/keys.h"
#include "models/clip.h"
#include "models/provenance.h"
#include "models/t5.h"
#include "prepare/encode_job.h"
#include "prepare/prompts.h"
#include "text/tokenizer.h"

#include <inttypes.h>

enum { DEV_TOKENS = 512, OTHER_TOKENS = 256, MAX_CUTS_NAMED = 10 };

// What FLUX.1's tokenizers leave resident, for a plan that has none to open.
#define TOKENIZER_BYTES (16 * MIB)

static const EncodeKind text_kind = {.singular = "text",
                                     .plural = "texts",
                                     .table = CACHE_TEXTS,
                                     .stage = CACHE_STAGE_TEXT,
                                     .id_setting = CACHE_TEXT_ID,
                                     .precision_setting = CACHE_TEXT_PRECISION,
                                     .components = {"text_encoder", "text_encoder_2"}};

// One of the two encoders, with its tokenizer.
typedef struct {
    const char *config_path, *vocabulary_path;
    int64_t vocabulary, tokens;
    Tokenizer *tokenizer;
    Graph *graph;
    int32_t *ids;
    void *output;
} TextModel;

typedef struct {
    EncodeJob job;
    const TextOptions *options;
    PromptList prompts;
    ClipConfig clip_config;
    T5Config t5_config;
    TextModel clip, t5;
    int32_t *buckets;
    int32_t *running_ids; // T5's for the item on the device, while `t5.ids` belongs to the one being stored
} TextJob;

static bool read_configs(TextJob *texts, Error *error) {
    EncodeJob *job = &texts->job;
    const JsonFile *clip;
    const JsonFile *t5;
    if (!model_source_config(job->source, "text_encoder", &clip, error) ||
        !clip_config_read(clip, &texts->clip_config, error) ||
        !model_source_config(job->source, "text_encoder_2", &t5, error) ||
        !t5_config_read(t5, &texts->t5_config, error))
        return false;
    texts->clip = (TextModel){.config_path = clip->path,
                              .vocabulary = texts->clip_config.vocabulary,
                              .tokens = texts->clip_config.positions};
    texts->t5 = (TextModel){.config_path = t5->path, .vocabulary = texts->t5_config.vocabulary};
    json_object_set_new(job->settings, CACHE_TEXT_WIDTH, json_integer(texts->t5_config.width));
    json_object_set_new(job->settings, CACHE_POOLED_WIDTH, json_integer(texts->clip_config.width));
    return encode_job_check_width(job, "pooled_projection_dim", texts->clip_config.width, clip->path,
                                  error) &&
           encode_job_check_width(job, "joint_attention_dim", texts->t5_config.width, t5->path, error);
}

// On a machine without the transformer, a cache keeps the length that it has.
static bool default_length(EncodeJob *job, int64_t *tokens, Error *error) {
    const JsonFile *transformer;
    if (!model_source_config(job->source, "transformer", &transformer, error)) {
        *tokens = json_integer_value(json_object_get(job->remembered, CACHE_TEXT_TOKENS));
        return *tokens > 0 || fail_within(error, "give --max-sequence-length, or the transformer's config");
    }
    bool guided = false;
    bool ok = json_file_bool(transformer, "guidance_embeds", JSON_OPTIONAL, &guided, error);
    *tokens = guided ? DEV_TOKENS : OTHER_TOKENS;
    return ok;
}

// A length that the user once chose stays; a default follows the model.
static bool choose_length(TextJob *texts, Error *error) {
    EncodeJob *job = &texts->job;
    int64_t tokens = texts->options->max_sequence_length;
    if (tokens)
        json_object_set_new(job->settings, CACHE_MAX_SEQUENCE_LENGTH, json_integer(tokens));
    else
        tokens = json_integer_value(json_object_get(job->remembered, CACHE_MAX_SEQUENCE_LENGTH));
    if (!tokens && !default_length(job, &tokens, error))
        return false;
    texts->t5.tokens = tokens;
    json_object_set_new(job->settings, CACHE_TEXT_TOKENS, json_integer(tokens));
    return true;
}

// `recipe` gets all that decides a text's ids.
static bool open_tokenizers(TextJob *texts, Hash *recipe, Error *error) {
    ModelSource *source = texts->job.source;
    TextModel *clip = &texts->clip;
    TextModel *t5 = &texts->t5;
    const char *merges_path;
    if (!model_source_file(source, "tokenizer", "vocab.json", &clip->vocabulary_path, error) ||
        !model_source_file(source, "tokenizer", "merges.txt", &merges_path, error) ||
        !model_source_file(source, "tokenizer_2", "tokenizer.json", &t5->vocabulary_path, error) ||
        !tokenizer_open_clip(clip->vocabulary_path, merges_path, &clip->tokenizer, error) ||
        !tokenizer_open_t5(t5->vocabulary_path, &t5->tokenizer, error))
        return false;
    clip->tokens = tokenizer_length(clip->tokenizer, clip->tokens);
    Hasher *hasher = hasher_new();
    hasher_add_int(hasher, clip->tokens);
    hasher_add_int(hasher, t5->tokens);
    tokenizer_hash_settings(clip->tokenizer, hasher);
    tokenizer_hash_settings(t5->tokenizer, hasher);
    bool ok = provenance_record(source, "tokenizer", texts->job.settings, hasher, error) &&
              provenance_record(source, "tokenizer_2", texts->job.settings, hasher, error);
    *recipe = hasher_finish(hasher);
    return ok;
}

static int64_t record_bytes(const TextJob *texts) {
    int64_t values = texts->t5.tokens * texts->t5_config.width + texts->clip_config.width;
    return values * dtype_bytes(texts->job.stored_type) +
           (texts->t5.tokens + texts->clip.tokens) * dtype_bytes(DTYPE_I32);
}

static void add_item(TextJob *texts, const char *text, const Sample *sample, bool in_every_shard) {
    encode_job_add(&texts->job, (EncodeItem){.key = cache_text_key_under(texts->job.id.text, text),
                                             .bytes = record_bytes(texts),
                                             .sample = sample,
                                             .text = text,
                                             .in_every_shard = in_every_shard});
}

// Every shard makes sure of the prompts, so that whichever one stores their list finds them encoded.
static void add_items(TextJob *texts) {
    const EncodeJob *job = &texts->job;
    add_item(texts, "", NULL, false);
    for (int64_t i = 0; i < job->samples.count; i++)
        for (int caption = 0; caption < job->samples.samples[i].caption_count; caption++)
            add_item(texts, job->samples.samples[i].captions[caption], &job->samples.samples[i], false);
    for (int64_t i = 0; i < texts->prompts.count; i++)
        add_item(texts, texts->prompts.items[i], NULL, true);
    if (texts->prompts.given && !texts->options->append)
        return;
    const json_t *kept = json_object_get(job->remembered, CACHE_VALIDATION_PROMPTS);
    for (size_t i = 0; i < json_array_size(kept); i++)
        if (json_is_string(json_array_get(kept, i)))
            add_item(texts, json_string_value(json_array_get(kept, i)), NULL, true);
}

static bool tokenize(const TextModel *model, const EncodeItem *item, int32_t *ids, int64_t *needed,
                     Error *error) {
    bool ok = tokenizer_encode(model->tokenizer, item->text, ids, model->tokens, needed, error);
    for (int64_t i = 0; ok && i < model->tokens; i++)
        if (ids[i] >= model->vocabulary)
            ok = fail(error,
                      "%s gives the id %" PRId32 ", but %s has a \"vocab_size\" of %" PRId64
                      "; use the encoder's own tokenizer",
                      model->vocabulary_path, ids[i], model->config_path, model->vocabulary);
    if (!ok) {
        char *name = encode_item_name(item);
        error_prefix(error, "%s", name);
        free(name);
    }
    return ok;
}

// Finds what is wrong with any text before the weights are loaded.
static bool check_texts(TextJob *texts, Error *error) {
    int64_t cut_count = 0;
    for (const EncodeItem *item = texts->job.items; item < texts->job.items + texts->job.count; item++) {
        int64_t needed;
        if (!tokenize(&texts->clip, item, texts->clip.ids, NULL, error) ||
            !tokenize(&texts->t5, item, texts->t5.ids, &needed, error))
            return false;
        if (needed > texts->t5.tokens && cut_count++ < MAX_CUTS_NAMED) {
            char *name = encode_item_name(item);
            log_warning("%s has %" PRId64 " tokens, and is cut at T5's limit of %" PRId64
                        "; shorten it, or raise --max-sequence-length",
                        name, needed, texts->t5.tokens);
            free(name);
        }
    }
    if (cut_count > MAX_CUTS_NAMED)
        log_warning("%" PRId64 " texts in all are cut at T5's limit", cut_count);
    return true;
}

static bool start_text(void *state, int64_t index, bool *unreadable, Error *error) {
    TextJob *texts = state;
    Runtime *runtime = texts->job.runtime;
    *unreadable = false;
    return tokenize(&texts->t5, &texts->job.items[index], texts->running_ids, NULL, error) &&
           runtime_write(runtime, texts->t5.graph, "ids", texts->running_ids, DTYPE_I32, error) &&
           runtime_write(runtime, texts->t5.graph, "buckets", texts->buckets, DTYPE_I32, error) &&
           runtime_run(runtime, texts->t5.graph, error);
}

static bool run_clip(TextJob *texts, const EncodeItem *item, Error *error) {
    Runtime *runtime = texts->job.runtime;
    const TextModel *clip = &texts->clip;
    if (!tokenize(clip, item, clip->ids, NULL, error))
        return false;
    int32_t end = clip_end_position(&texts->clip_config, clip->ids, clip->tokens);
    return runtime_write(runtime, clip->graph, "ids", clip->ids, DTYPE_I32, error) &&
           runtime_write(runtime, clip->graph, "end", &end, DTYPE_I32, error) &&
           runtime_run(runtime, clip->graph, error) &&
           runtime_read(runtime, clip->graph, "pooled", clip->output, texts->job.stored_type, error);
}

static bool finish_text(void *state, int64_t index, EncodedRecord *record, Error *error) {
    TextJob *texts = state;
    const TextModel *t5 = &texts->t5;
    const TextModel *clip = &texts->clip;
    DType type = texts->job.stored_type;
    memcpy(t5->ids, texts->running_ids, (size_t)t5->tokens * sizeof *t5->ids);
    *record = (EncodedRecord){4,
                              {{CACHE_TEXT, type, 2, {t5->tokens, texts->t5_config.width}, t5->output},
                               {CACHE_POOLED, type, 1, {texts->clip_config.width}, clip->output},
                               {CACHE_T5_IDS, DTYPE_I32, 1, {t5->tokens}, t5->ids},
                               {CACHE_CLIP_IDS, DTYPE_I32, 1, {clip->tokens}, clip->ids}}};
    return runtime_read(texts->job.runtime, t5->graph, "text", t5->output, type, error) &&
           run_clip(texts, &texts->job.items[index], error);
}

// One text a pass: its record then depends on nothing else that was encoded with it.
static bool encode_missing(TextJob *texts, Error *error) {
    EncodeJob *job = &texts->job;
    TextModel *clip = &texts->clip;
    TextModel *t5 = &texts->t5;
    clip->ids = NEW(int32_t, clip->tokens);
    clip->output = NEW(char, texts->clip_config.width *dtype_bytes(job->stored_type));
    t5->ids = NEW(int32_t, t5->tokens);
    t5->output = NEW(char, t5->tokens * texts->t5_config.width * dtype_bytes(job->stored_type));
    texts->running_ids = NEW(int32_t, t5->tokens);
    texts->buckets = NEW(int32_t, 2 * t5->tokens - 1);
    t5_fill_buckets(&texts->t5_config, t5->tokens, texts->buckets);
    if ((job->has_files && !check_texts(texts, error)) || !encode_job_open_runtime(job, error))
        return false;

    clip->graph = runtime_graph(job->runtime, "text_encoder");
    clip_build(clip->graph, &texts->clip_config, clip->tokens);
    t5->graph = runtime_graph(job->runtime, "text_encoder_2");
    t5_build(t5->graph, &texts->t5_config, t5->tokens);
    Encoder encoder = {.state = texts,
                       .largest = t5->graph,
                       .host_bytes = record_bytes(texts) + (job->has_files ? 0 : TOKENIZER_BYTES),
                       .start = start_text,
                       .finish = finish_text};
    return encode_job_run(job, &encoder, error);
}

static bool save_prompts(const TextJob *texts, Error *error) {
    const PromptList *prompts = &texts->prompts;
    return !prompts->given ||
           cache_set_prompts(texts->job.cache, prompts->items, prompts->count, texts->options->append, error);
}

static void close_model(TextModel *model) {
    tokenizer_close(model->tokenizer);
    free(model->ids);
    free(model->output);
}

bool encode_texts(const EncodeOptions *options, const TextOptions *text_options, Error *error) {
    TextJob texts = {.options = text_options};
    EncodeJob *job = &texts.job;
    Hash recipe = {0};
    bool ok = prompt_list_load(text_options, &texts.prompts, error) &&
              encode_job_open(job, &text_kind, options, error) && read_configs(&texts, error) &&
              choose_length(&texts, error) && (!job->has_files || open_tokenizers(&texts, &recipe, error)) &&
              encode_job_identify(job, recipe, error);
    if (ok)
        add_items(&texts);
    ok = ok && encode_job_select(job, error) && (job->count == 0 || encode_missing(&texts, error)) &&
         (options->runtime.plan || (save_prompts(&texts, error) && encode_job_finish(job, error)));
    close_model(&texts.clip);
    close_model(&texts.t5);
    free(texts.buckets);
    free(texts.running_ids);
    encode_job_close(job);
    prompt_list_free(&texts.prompts);
    return ok;
}
