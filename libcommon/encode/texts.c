#include "encode/encode.h"

#include "base/log.h"
#include "base/memory.h"
#include "cache-format/keys.h"
#include "dataset/prompts.h"
#include "encode/text_models.h"
#include "model_files/provenance.h"
#include "ranks/ranks.h"

#include <inttypes.h>

enum { MAX_CUTS_NAMED = 10 };

// What a real tokenizer leaves resident, for a plan that has none to open.
#define TOKENIZER_BYTES (8 * MIB)

static const EncodeKind text_kind = {.singular = "text",
                                     .plural = "texts",
                                     .table = CACHE_TEXTS,
                                     .stage = CACHE_STAGE_TEXT,
                                     .id_setting = CACHE_TEXT_ID,
                                     .precision_setting = CACHE_TEXT_PRECISION};

typedef struct {
    EncodeJob job;
    const TextOptions *options;
    json_t *given, *kept; // prompts; the second is NULL if the given ones replace the cache's
    json_t *prompt_texts; // of both, and their negative prompts
    TextModels models;
} TextJob;

// Looks for an optional T5's files first, so that their absence comes with the way round it.
static bool find_optional_t5(const EncodeJob *job, Error *error) {
    TextComponents t5 = model_source_text(job->source, TEXT_T5);
    if (!t5.encoder || !model_source_family(job->source)->t5_is_optional ||
        model_source_is_builtin(job->source))
        return true;
    const JsonFile *config;
    const TensorFiles *files;
    const char *path;
    if (!model_source_config(job->source, t5.encoder, &config, error) ||
        !model_source_tensors(job->source, t5.encoder, &files, error))
        return fail_within(error, "T5 (--t5xxl none does without it)");
    return model_source_file(job->source, t5.tokenizer, "tokenizer.json", &path, error) ||
           fail_within(error, "T5's tokenizer (--tokenizer names another; --t5xxl none does without it)");
}

// SD3's variants all take the same text, so where the transformer is absent any of them can stand for it.
static bool read_usual_transformer(EncodeJob *job, Error *error) {
    const Family *pipeline = model_source_family(job->source);
    if (job->transformer.architecture || !pipeline->takes_clip_states)
        return true;
    ModelSource *usual;
    const JsonFile *file;
    bool ok = model_source_open(&(ModelOptions){.model = pipeline->builtin}, &usual, error) &&
              model_source_config(usual, "transformer", &file, error) &&
              transformer_config_read(file, &job->transformer, error);
    model_source_close(usual);
    return ok;
}

static bool check_widths(const TextJob *texts, Error *error) {
    const EncodeJob *job = &texts->job;
    const TextModels *models = &texts->models;
    char *clips = string_copy(models->all[0].config_path);
    for (int i = 1; i < models->clip_count; i++)
        string_append(&clips, " with %s", models->all[i].config_path);
    bool ok = encode_job_check_width(job, "pooled_projection_dim",
                                     transformer_text_width(&job->transformer, CACHE_POOLED),
                                     models->pooled_width, clips, error) &&
              (!models->t5 || encode_job_check_width(job, "joint_attention_dim",
                                                     transformer_text_width(&job->transformer, CACHE_TEXT),
                                                     models->text_width, models->t5->config_path, error));
    if (ok && models->states_width > models->text_width)
        ok = fail(error,
                  "%s gives states of %" PRId64 " features, but the transformer's text has %" PRId64
                  "; use parts of one model",
                  clips, models->states_width, models->text_width);
    free(clips);
    return ok;
}

static bool read_configs(TextJob *texts, Error *error) {
    EncodeJob *job = &texts->job;
    TextModels *models = &texts->models;
    if (!find_optional_t5(job, error) || !read_usual_transformer(job, error) ||
        !text_models_read(models, job->source, job->stored_type, error))
        return false;
    if (!models->t5)
        models->text_width = transformer_text_width(&job->transformer, CACHE_TEXT);
    for (int i = 0; i < models->count; i++)
        job->components[job->component_count++] = models->all[i].components.encoder;
    return check_widths(texts, error);
}

// With --keep-model the cache's own length holds, whatever the transformer.
static bool keep_length(TextJob *texts) {
    int64_t rows = json_integer_value(json_object_get(texts->job.remembered, CACHE_TEXT_TOKENS));
    if (!texts->options->keeps_model || !rows || !texts->models.t5)
        return false;
    texts->models.t5->tokens = rows - texts->job.transformer.clip_tokens;
    return texts->models.t5->tokens > 0;
}

// A length that the user once chose stays; a default follows the model. On a machine without the
// transformer, a cache keeps the length that it has.
static bool choose_length(TextJob *texts, Error *error) {
    EncodeJob *job = &texts->job;
    int64_t tokens = texts->options->max_sequence_length;
    if (tokens)
        json_object_set_new(job->settings, CACHE_MAX_SEQUENCE_LENGTH, json_integer(tokens));
    else
        tokens = json_integer_value(json_object_get(job->remembered, CACHE_MAX_SEQUENCE_LENGTH));
    if (!tokens)
        tokens = job->transformer.architecture
                     ? job->transformer.text_tokens - job->transformer.clip_tokens
                     : json_integer_value(json_object_get(job->remembered, CACHE_TEXT_TOKENS));
    if (texts->models.t5)
        texts->models.t5->tokens = tokens;
    return tokens > 0 ||
           fail(error,
                "--model %s has no transformer/config.json to take the texts' length from; give "
                "--max-sequence-length (512 for FLUX.1-dev, 256 for schnell), or --model-variant",
                model_source_name(job->source));
}

static bool identify(TextJob *texts, Error *error) {
    EncodeJob *job = &texts->job;
    TextModels *models = &texts->models;
    Hash recipe = {0};
    if (job->has_files && !text_models_open_tokenizers(models, job->source, job->settings, &recipe, error))
        return false;
    json_object_set_new(job->settings, CACHE_TEXT_TOKENS, json_integer(text_models_rows(models)));
    json_object_set_new(job->settings, CACHE_TEXT_WIDTH, json_integer(models->text_width));
    json_object_set_new(job->settings, CACHE_POOLED_WIDTH, json_integer(models->pooled_width));
    provenance_note_absent_t5(job->source, job->settings);
    if (!models->t5)
        log_note("T5 is left out, %s: %" PRId64 " rows of zeros stand for it%s",
                 json_is_string(json_object_get(job->settings, CACHE_T5XXL))
                     ? "by --t5xxl none"
                     : "because model_index.json does not list it",
                 models->all[0].tokens,
                 texts->options->max_sequence_length ? ", whatever --max-sequence-length is" : "");
    return encode_job_identify(job, recipe, error);
}

static bool keep_model(EncodeJob *job, Error *error) {
    const char *id = json_string_value(json_object_get(job->remembered, CACHE_TEXT_ID));
    job->settings_saved = true;
    return (id && !strcmp(id, job->id.text)) ||
           fail(error,
                "the text encoders of %s are not those that made cache %s; give --model those, or run "
                "dit-text-encode with this model to encode every text again",
                model_source_name(job->source), job->options->common.cache);
}

static void add_prompt_texts(TextJob *texts, const json_t *entries, const char *trigger) {
    static const char *const keys[] = {PROMPT_TEXT, PROMPT_NEGATIVE};
    for (size_t i = 0; i < json_array_size(entries); i++) {
        for (int k = 0; k < COUNT_OF(keys); k++) {
            char *text = prompt_text(json_array_get(entries, i), keys[k], trigger);
            if (text)
                json_array_append_new(texts->prompt_texts, json_string_nocheck(text));
            free(text);
        }
    }
}

static bool list_prompt_texts(TextJob *texts, Error *error) {
    const TextOptions *o = texts->options;
    const char *trigger = json_string_value(json_object_get(texts->job.remembered, CACHE_TRIGGER_WORD));
    if (o->append || !(o->prompts.count || o->prompts_file))
        texts->kept = prompts_of_cache(texts->job.remembered);
    for (size_t i = 0; texts->job.cache && i < json_array_size(texts->given); i++)
        if (!prompt_check_trigger(json_array_get(texts->given, i), trigger, error))
            return false;
    json_t *unlisted = json_array();
    for (int64_t i = 0; i < o->texts.count; i++)
        json_array_append_new(texts->prompt_texts, json_string_nocheck(o->texts.items[i]));
    if (o->negative_prompt)
        json_array_append_new(unlisted,
                              json_pack("{s:o}", PROMPT_TEXT, json_string_nocheck(o->negative_prompt)));
    add_prompt_texts(texts, texts->kept, trigger);
    add_prompt_texts(texts, texts->given, trigger);
    add_prompt_texts(texts, unlisted, trigger);
    json_decref(unlisted);
    return true;
}

static void add_item(TextJob *texts, const char *text, const Sample *sample, bool in_every_shard) {
    encode_job_add(&texts->job, (EncodeItem){.key = cache_text_key_under(texts->job.id.text, text),
                                             .bytes = text_models_record_bytes(&texts->models),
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
    for (size_t i = 0; i < json_array_size(texts->prompt_texts); i++)
        add_item(texts, json_string_value(json_array_get(texts->prompt_texts, i)), NULL, true);
}

// Finds what is wrong with any text before the weights are loaded.
static bool check_texts(const TextJob *texts, Error *error) {
    const TextModels *models = &texts->models;
    const char *encoder = models->t5 ? "T5" : "CLIP";
    int64_t limit = models->all[models->count - 1].tokens;
    int64_t cut_count = 0;
    bool ok = true;
    for (int64_t i = 0; ok && i < texts->job.count; i++) {
        const EncodeItem *item = &texts->job.items[i];
        char *name = encode_item_name(item);
        int64_t needed = 0;
        ok = text_models_check(models, item->text, &needed, error) || fail_within(error, "%s", name);
        if (ok && needed > limit && cut_count++ < MAX_CUTS_NAMED)
            log_warning("%s has %" PRId64 " tokens, and is cut at %s's limit of %" PRId64
                        "; shorten it, or %s",
                        name, needed, encoder, limit,
                        models->t5 ? "raise --max-sequence-length" : "give a T5 with --t5xxl");
        free(name);
    }
    if (ok && cut_count > MAX_CUTS_NAMED)
        log_warning("%" PRId64 " texts in all are cut at %s's limit", cut_count, encoder);
    return ok;
}

static bool start_text(void *state, int64_t index, bool *unreadable, Error *error) {
    TextJob *texts = state;
    *unreadable = false;
    return text_models_start(&texts->models, texts->job.items[index].text, error);
}

static bool finish_text(void *state, int64_t index, EncodedRecord *record, Error *error) {
    TextJob *texts = state;
    return text_models_finish(&texts->models, texts->job.items[index].text, record, error);
}

// One text a pass: its record then depends on nothing else that was encoded with it.
static bool encode_missing(TextJob *texts, Error *error) {
    EncodeJob *job = &texts->job;
    TextModels *models = &texts->models;
    if ((job->has_files && !check_texts(texts, error)) || !encode_job_open_runtime(job, error))
        return false;
    int64_t host_bytes = text_models_build(models, job->runtime);
    Encoder encoder = {.state = texts,
                       .largest = models->all[models->count - 1].graph,
                       .host_bytes = host_bytes + (job->has_files ? 0 : models->count * TOKENIZER_BYTES),
                       .start = start_text,
                       .finish = finish_text};
    return encode_job_run(job, &encoder, error);
}

static bool read_prompts(TextJob *texts, Error *error) {
    json_t *warnings = json_array();
    bool ok =
        prompts_read(&texts->options->prompts, texts->options->prompts_file, texts->given, warnings, error);
    prompts_print_warnings(warnings);
    json_decref(warnings);
    return ok;
}

bool encode_texts(const EncodeOptions *options, const TextOptions *text_options, Error *error) {
    TextJob texts = {.options = text_options, .given = json_array(), .prompt_texts = json_array()};
    EncodeJob *job = &texts.job;
    bool ok = read_prompts(&texts, error) && encode_job_open(job, &text_kind, options, error) &&
              list_prompt_texts(&texts, error) && read_configs(&texts, error) &&
              (keep_length(&texts) || choose_length(&texts, error)) && identify(&texts, error) &&
              (!text_options->keeps_model || keep_model(job, error));
    if (ok)
        add_items(&texts);
    ok = ok && encode_job_select(job, error) && (job->count == 0 || encode_missing(&texts, error)) &&
         (options->runtime.plan ||
          ((!ranks_is_first() || prompts_store(job->cache, texts.kept, texts.given, error)) &&
           encode_job_finish(job, error)));
    text_models_close(&texts.models);
    encode_job_close(job);
    json_decref(texts.given);
    json_decref(texts.kept);
    json_decref(texts.prompt_texts);
    return ok;
}
