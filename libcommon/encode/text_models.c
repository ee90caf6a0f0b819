#include "encode/text_models.h"

#include "base/memory.h"
#include "model_files/provenance.h"

#include <inttypes.h>

static bool read_clip(TextModels *models, TextModel *model, const JsonFile *file, Error *error) {
    if (!clip_config_read(file, &model->clip, error))
        return false;
    model->vocabulary = model->clip.vocabulary;
    model->tokens = model->clip.positions;
    models->clip_count++;
    models->pooled_width += models->takes_clip_states ? model->clip.projected_width : model->clip.width;
    models->states_width += models->takes_clip_states ? model->clip.width : 0;
    return true;
}

static bool read_t5(TextModels *models, TextModel *model, const JsonFile *file, Error *error) {
    if (!t5_config_read(file, &models->t5_config, error))
        return false;
    model->vocabulary = models->t5_config.vocabulary;
    models->t5 = model;
    models->text_width = models->t5_config.width;
    return true;
}

// The CLIPs' states lie side by side, so they take one length.
static void limit_clips(TextModels *models, int64_t tokens) {
    for (int i = 0; i < models->clip_count; i++)
        tokens = min_i64(tokens, models->all[i].tokens);
    for (int i = 0; i < models->clip_count; i++)
        models->all[i].tokens = tokens;
}

bool text_models_read(TextModels *models, ModelSource *source, DType stored_type, Error *error) {
    models->takes_clip_states = model_source_family(source)->takes_clip_states;
    models->type = stored_type;
    for (TextEncoderKind kind = 0; kind < TEXT_ENCODER_COUNT; kind++) {
        TextComponents components = model_source_text(source, kind);
        const JsonFile *file;
        if (!components.encoder)
            continue;
        if (!model_source_config(source, components.encoder, &file, error))
            return false;
        TextModel *model = &models->all[models->count++];
        *model = (TextModel){.kind = kind, .components = components, .config_path = file->path};
        if (!(kind == TEXT_T5 ? read_t5 : read_clip)(models, model, file, error))
            return false;
    }
    limit_clips(models, models->all[0].tokens);
    return true;
}

void text_models_close(TextModels *models) {
    for (int i = 0; i < models->count; i++) {
        tokenizer_close(models->all[i].tokenizer);
        free(models->all[i].ids);
    }
    free(models->text);
    free(models->pooled);
    free(models->states);
    free(models->buckets);
    free(models->running_ids);
}

static bool open_tokenizer(TextModel *model, ModelSource *source, Error *error) {
    const char *name = model->components.tokenizer;
    if (model->kind == TEXT_T5)
        return model_source_file(source, name, "tokenizer.json", &model->vocabulary_path, error) &&
               tokenizer_open_t5(model->vocabulary_path, &model->tokenizer, error);
    const char *merges_path;
    bool ok = model_source_clip_tokenizer(source, name, &model->vocabulary_path, &merges_path, error) &&
              tokenizer_open_clip(model->vocabulary_path, merges_path, &model->tokenizer, error);
    if (ok && model->kind == TEXT_CLIP_G && model_source_borrows_clip_g_tokenizer(source))
        tokenizer_pad_as_clip_g(model->tokenizer);
    return ok;
}

bool text_models_open_tokenizers(TextModels *models, ModelSource *source, json_t *settings, Hash *recipe,
                                 Error *error) {
    for (int i = 0; i < models->count; i++)
        if (!open_tokenizer(&models->all[i], source, error))
            return false;
    limit_clips(models, tokenizer_length(models->all[0].tokenizer, models->all[0].tokens));
    Hasher *hasher = hasher_new();
    for (int i = 0; i < models->count; i++)
        hasher_add_int(hasher, models->all[i].tokens);
    for (int i = 0; i < models->count; i++)
        tokenizer_hash_settings(models->all[i].tokenizer, hasher);
    bool ok = true;
    for (int i = 0; ok && i < models->count; i++)
        ok = provenance_record(source, models->all[i].components.tokenizer, settings, hasher, error);
    if (!models->t5)
        hasher_add_int(hasher, models->text_width);
    *recipe = hasher_finish(hasher);
    return ok;
}

static int64_t clip_rows(const TextModels *models) {
    return models->takes_clip_states ? models->all[0].tokens : 0;
}

// In place of a missing T5's states, there are as many rows of zeros as CLIP has.
int64_t text_models_rows(const TextModels *models) {
    return clip_rows(models) + (models->t5 ? models->t5->tokens : clip_rows(models));
}

int64_t text_models_record_bytes(const TextModels *models) {
    int64_t values = text_models_rows(models) * models->text_width + models->pooled_width;
    int64_t ids = 0;
    for (int i = 0; i < models->count; i++)
        ids += models->all[i].tokens;
    return values * dtype_bytes(models->type) + ids * dtype_bytes(DTYPE_I32);
}

static bool tokenize(const TextModel *model, const char *text, int32_t *ids, int64_t *needed, Error *error) {
    if (!tokenizer_encode(model->tokenizer, text, ids, model->tokens, needed, error))
        return false;
    for (int64_t i = 0; i < model->tokens; i++)
        if (ids[i] >= model->vocabulary)
            return fail(error,
                        "%s gives the id %" PRId32 ", but %s has a \"vocab_size\" of %" PRId64
                        "; use the encoder's own tokenizer",
                        model->vocabulary_path, ids[i], model->config_path, model->vocabulary);
    return true;
}

bool text_models_check(const TextModels *models, const char *text, int64_t *needed, Error *error) {
    bool ok = true;
    for (int i = 0; ok && i < models->count; i++) {
        int32_t *ids = NEW(int32_t, models->all[i].tokens);
        ok = tokenize(&models->all[i], text, ids, needed, error);
        free(ids);
    }
    return ok;
}

int64_t text_models_build(TextModels *models, Runtime *runtime) {
    models->runtime = runtime;
    for (int i = 0; i < models->count; i++) {
        TextModel *model = &models->all[i];
        model->ids = NEW(int32_t, model->tokens);
        model->graph = runtime_graph(runtime, model->components.encoder);
        if (model == models->t5)
            t5_build(model->graph, &models->t5_config, model->tokens);
        else
            clip_build(model->graph, &model->clip, model->tokens, models->takes_clip_states);
    }
    if (models->t5) {
        int64_t tokens = models->t5->tokens;
        models->running_ids = NEW(int32_t, tokens);
        models->buckets = NEW(int32_t, 2 * tokens - 1);
        t5_fill_buckets(&models->t5_config, tokens, models->buckets);
    }
    int64_t size = dtype_bytes(models->type);
    int64_t states_bytes = clip_rows(models) * models->states_width * size;
    // What no encoder writes stays zero.
    models->text = NEW(char, text_models_rows(models) * models->text_width * size);
    models->pooled = NEW(char, (models->pooled_width * size));
    models->states = NEW(char, states_bytes);
    return text_models_record_bytes(models) + states_bytes;
}

bool text_models_start(TextModels *models, const char *text, Error *error) {
    const TextModel *t5 = models->t5;
    return !t5 || (tokenize(t5, text, models->running_ids, NULL, error) &&
                   runtime_write(models->runtime, t5->graph, "ids", models->running_ids, DTYPE_I32, error) &&
                   runtime_write(models->runtime, t5->graph, "buckets", models->buckets, DTYPE_I32, error) &&
                   runtime_run(models->runtime, t5->graph, error));
}

static bool read_t5_states(TextModels *models, Error *error) {
    const TextModel *t5 = models->t5;
    memcpy(t5->ids, models->running_ids, (size_t)t5->tokens * sizeof *t5->ids);
    char *rows = models->text + clip_rows(models) * models->text_width * dtype_bytes(models->type);
    return runtime_read(models->runtime, t5->graph, "text", rows, models->type, error);
}

static bool run_clip(const TextModels *models, const TextModel *model, const char *text, Error *error) {
    if (!tokenize(model, text, model->ids, NULL, error))
        return false;
    int32_t end = clip_end_position(&model->clip, model->ids, model->tokens);
    return runtime_write(models->runtime, model->graph, "ids", model->ids, DTYPE_I32, error) &&
           runtime_write(models->runtime, model->graph, "end", &end, DTYPE_I32, error) &&
           runtime_run(models->runtime, model->graph, error);
}

static bool read_clip_states(TextModels *models, const TextModel *model, int64_t column, Error *error) {
    int64_t size = dtype_bytes(models->type);
    int64_t row_bytes = model->clip.width * size;
    if (!runtime_read(models->runtime, model->graph, "states", models->states, models->type, error))
        return false;
    for (int64_t row = 0; row < model->tokens; row++)
        memcpy(models->text + (row * models->text_width + column) * size, models->states + row * row_bytes,
               (size_t)row_bytes);
    return true;
}

static bool run_clips(TextModels *models, const char *text, Error *error) {
    char *pooled = models->pooled;
    int64_t column = 0;
    for (const TextModel *model = models->all; model < models->all + models->clip_count; model++) {
        if (!run_clip(models, model, text, error) ||
            !runtime_read(models->runtime, model->graph, "pooled", pooled, models->type, error))
            return false;
        if (!models->takes_clip_states)
            continue;
        if (!read_clip_states(models, model, column, error))
            return false;
        pooled += model->clip.projected_width * dtype_bytes(models->type);
        column += model->clip.width;
    }
    return true;
}

bool text_models_finish(TextModels *models, const char *text, EncodedRecord *record, Error *error) {
    const TextModel *t5 = models->t5;
    const TextModel *l = &models->all[TEXT_CLIP_L];
    const TextModel *g = &models->all[TEXT_CLIP_G];
    CacheTensor *next = record->tensors;
    *next++ = (CacheTensor){
        CACHE_TEXT, models->type, 2, {text_models_rows(models), models->text_width}, models->text};
    *next++ = (CacheTensor){CACHE_POOLED, models->type, 1, {models->pooled_width}, models->pooled};
    if (t5)
        *next++ = (CacheTensor){CACHE_T5_IDS, DTYPE_I32, 1, {t5->tokens}, t5->ids};
    *next++ = (CacheTensor){CACHE_CLIP_IDS, DTYPE_I32, 1, {l->tokens}, l->ids};
    if (g->kind == TEXT_CLIP_G)
        *next++ = (CacheTensor){CACHE_CLIP_G_IDS, DTYPE_I32, 1, {g->tokens}, g->ids};
    record->count = (int)(next - record->tensors);
    return (!t5 || read_t5_states(models, error)) && run_clips(models, text, error);
}
