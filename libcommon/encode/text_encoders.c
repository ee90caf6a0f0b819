#include "encode/text_encoders.h"

#include "base/memory.h"
#include "model_files/provenance.h"

#include <inttypes.h>

// Looks for an optional encoder's files first, so that their absence comes with the way round it.
static bool find_optional(ModelSource *source, const FamilyEncoder *row, Error *error) {
    const Part *part = &model_parts[row->part];
    const JsonFile *config;
    const TensorFiles *files;
    const TokenizerFiles *tokenizer;
    if (!row->is_optional || !model_source_component(source, row->part) || model_source_is_builtin(source))
        return true;
    if (!model_source_config(source, row->folder, &config, error) ||
        !model_source_tensors(source, row->folder, &files, error))
        return fail_within(error, "%s (%s none does without it)", part->title, part->flag);
    return model_source_tokenizer(source, row->tokenizer_folder, &tokenizer, error) ||
           fail_within(error, "%s's tokenizer (--tokenizer names another; %s none does without it)",
                       part->title, part->flag);
}

bool text_encoders_read(TextEncoders *all, EncodeJob *job, Error *error) {
    all->job = job;
    all->has_own_lengths = job->family->architecture->least_text_rows > 0;
    const FamilyEncoder *rows = job->family->encoders;
    for (const FamilyEncoder *row = rows; row->folder; row++)
        if (!find_optional(job->source, row, error))
            return false;
    for (const FamilyEncoder *row = rows; row->folder; row++) {
        if (!model_source_component(job->source, row->part)) {
            all->left_out = row;
            continue;
        }
        TextEncoder *encoder = &all->items[all->count++];
        *encoder = (TextEncoder){row, .builder = encoder_builders[row->part]};
        const JsonFile *file;
        if (!model_source_config(job->source, row->folder, &file, error) ||
            !encoder->builder->read_config(file, &encoder->config, error))
            return false;
        const LanguageModel *model = encoder->builder->language_model;
        if (model && !model->choose_states(job->family, row, file->path, &encoder->config, error))
            return false;
        encoder->config_path = file->path;
        all->any_length = encoder->config.max_tokens ? all->any_length : encoder;
        job->components[job->component_count++] = row->folder;
    }
    return true;
}

bool text_encoders_mask_t5(TextEncoders *all) {
    if (!all->any_length || all->any_length->row->part != PART_T5)
        return false;
    all->any_length->config.masks_padding = true;
    all->has_own_lengths = all->job->family->architecture->for_masked_texts != NULL;
    return true;
}

void text_encoders_close(TextEncoders *all) {
    for (int i = 0; i < all->count; i++)
        tokenizer_close(all->items[i].tokenizer);
}

static bool open_tokenizer(ModelSource *source, TextEncoder *encoder, Error *error) {
    const TokenizerFiles *files;
    if (!model_source_tokenizer(source, encoder->row->tokenizer_folder, &files, error) ||
        !encoder->builder->open_tokenizer(files->path, files->merges_path, &encoder->tokenizer, error))
        return false;
    if (files->is_stand_in)
        encoder->builder->adapt_stand_in(encoder->tokenizer);
    encoder->vocabulary_path = files->path;
    return true;
}

// The encoders that have a limit all take one length, because their states may lie side by side. It is the
// least of their limits, and of what the first tokenizer pads to.
static void set_lengths(TextEncoders *all, int64_t tokens) {
    int64_t limit = INT64_MAX;
    for (int i = 0; i < all->count; i++)
        limit = min_i64(limit, all->items[i].config.max_tokens ? all->items[i].config.max_tokens : limit);
    limit = all->items->tokenizer ? tokenizer_length(all->items->tokenizer, limit) : limit;
    for (int i = 0; i < all->count; i++)
        all->items[i].tokens = all->items[i].config.max_tokens ? limit : tokens;
}

// A template's <markers> would otherwise be spelled out in ordinary tokens.
static bool check_chat_tokens(const TextEncoder *encoder, Error *error) {
    AUTO_FREE char *chat = string_format("%s%s", encoder->row->prompt_prefix, encoder->row->prompt_suffix);
    for (const char *at = strchr(chat, '<'); at; at = strchr(at + 1, '<')) {
        AUTO_FREE char *marker = string_prefix(at, strcspn(at, ">") + 1);
        if (!tokenizer_keeps_whole(encoder->tokenizer, marker))
            return fail(error,
                        "%s lacks the chat token \"%s\"; use the model's own tokenizer, with its "
                        "tokenizer_config.json beside it",
                        encoder->vocabulary_path, marker);
    }
    return true;
}

static bool measure_template(TextEncoder *encoder, Error *error) {
    const FamilyEncoder *row = encoder->row;
    int32_t ids[2];
    int64_t prefix, suffix;
    if (!tokenizer_encode(encoder->tokenizer, row->prompt_prefix, ids, COUNT_OF(ids), &prefix, error) ||
        !tokenizer_encode(encoder->tokenizer, row->prompt_suffix, ids, COUNT_OF(ids), &suffix, error))
        return false;
    if (prefix < row->dropped_tokens)
        return fail(
            error,
            "%s makes %" PRId64
            " tokens of the chat template's start, and the model drops %d; use the model's own tokenizer",
            encoder->vocabulary_path, prefix, row->dropped_tokens);
    encoder->suffix_tokens = row->keeps_suffix ? suffix : 0;
    int64_t needed = prefix - row->dropped_tokens + suffix;
    return needed < encoder->tokens || fail_usage(error,
                                                  "--max-sequence-length %" PRId64
                                                  " leaves no room for a prompt, since the chat template "
                                                  "around it takes %" PRId64 " tokens; give a larger one",
                                                  encoder->tokens, needed);
}

static bool find_embeddings(ModelSource *source, TextEncoder *encoder, Error *error) {
    const TensorFiles *files;
    int64_t shape[] = {encoder->config.vocabulary, encoder->config.width};
    return model_source_tensors(source, encoder->row->folder, &files, error) &&
           tensor_files_require(files, encoder->builder->language_model->embedding_table, COUNT_OF(shape),
                                shape, &encoder->embeddings, error);
}

bool text_encoders_open(TextEncoders *all, int64_t tokens, Error *error) {
    const EncodeJob *job = all->job;
    for (int i = 0; job->has_files && i < all->count; i++)
        if (!open_tokenizer(job->source, &all->items[i], error))
            return false;
    set_lengths(all, tokens);
    for (TextEncoder *encoder = all->items; job->has_files && encoder < all->items + all->count; encoder++)
        if (encoder->builder->language_model &&
            !(check_chat_tokens(encoder, error) && measure_template(encoder, error) &&
              find_embeddings(job->source, encoder, error)))
            return false;
    if (all->left_out)
        provenance_forget(all->left_out, job->settings);
    return true;
}

// Families that share a language model's files differ in how they use it.
static void hash_language_model(const TextEncoders *all, const TextEncoder *encoder, Hasher *hasher) {
    hasher_add_string(hasher, encoder->row->prompt_prefix);
    hasher_add_string(hasher, encoder->row->prompt_suffix);
    hasher_add_int(hasher, all->has_own_lengths);
    for (int i = 0; i < encoder->config.state_count; i++)
        hasher_add_int(hasher, encoder->config.states[i]);
    // Only with Qwen3-VL, so that Qwen3's records keep their keys.
    if (encoder->row->is_vl) {
        hasher_add_string(hasher, encoder->row->empty_prompt ? encoder->row->empty_prompt : "");
        hasher_add_int(hasher, encoder->row->dropped_tokens);
        hasher_add_int(hasher, encoder->suffix_tokens);
        hasher_add_int(hasher, encoder->row->pad_multiple);
    }
}

bool text_encoders_hash(const TextEncoders *all, int64_t width, Hash *recipe, Error *error) {
    Hasher *hasher = hasher_new();
    for (int i = 0; i < all->count; i++)
        hasher_add_int(hasher, all->items[i].tokens);
    for (int i = 0; i < all->count; i++)
        tokenizer_hash_settings(all->items[i].tokenizer, hasher);
    for (int i = 0; i < all->count; i++)
        if (all->items[i].builder->language_model)
            hash_language_model(all, &all->items[i], hasher);
    if (all->any_length && all->any_length->config.masks_padding)
        hasher_add_string(hasher, "masked padding");
    bool ok = true;
    for (int i = 0; ok && i < all->count; i++)
        ok = provenance_record(all->job->source, all->items[i].row->tokenizer_folder, all->job->settings,
                               hasher, error);
    // No encoder's config then gives the width of the states.
    if (all->left_out)
        hasher_add_int(hasher, width);
    *recipe = hasher_finish(hasher);
    return ok;
}

bool text_encoder_tokenize(const TextEncoder *encoder, const char *text, int32_t *ids, int64_t *needed,
                           Error *error) {
    const FamilyEncoder *row = encoder->row;
    text = !*text && row->empty_prompt ? row->empty_prompt : text;
    AUTO_FREE char *chat =
        row->prompt_prefix ? string_format("%s%s%s", row->prompt_prefix, text, row->prompt_suffix) : NULL;
    int64_t count = text_encoder_id_count(encoder), whole, suffix = encoder->suffix_tokens;
    if (!tokenizer_encode(encoder->tokenizer, chat ? chat : text, ids, count, &whole, error) ||
        (suffix && whole > count &&
         !tokenizer_encode(encoder->tokenizer, row->prompt_suffix, ids + count - suffix, suffix, NULL,
                           error)))
        return false;
    if (needed)
        *needed = whole - row->dropped_tokens;
    for (int64_t i = 0; i < count; i++)
        if (ids[i] >= encoder->config.vocabulary)
            return fail(error,
                        "%s gives the id %" PRId32 ", but %s has a \"vocab_size\" of %" PRId64
                        "; use the encoder's own tokenizer",
                        encoder->vocabulary_path, ids[i], encoder->config_path, encoder->config.vocabulary);
    return true;
}

bool text_encoders_check(const TextEncoders *all, const char *text, int64_t *needed, Error *error) {
    for (const TextEncoder *encoder = all->items; encoder < all->items + all->count; encoder++) {
        AUTO_FREE int32_t *ids = NEW(int32_t, text_encoder_id_count(encoder));
        if (!text_encoder_tokenize(encoder, text, ids, needed, error))
            return false;
    }
    return true;
}

int64_t text_encoders_rows(const TextEncoders *all, int64_t needed) {
    const TextEncoder *last = &all->items[all->count - 1];
    int64_t rows = round_up(min_i64(needed, last->tokens), max_i64(last->row->pad_multiple, 1));
    return all->has_own_lengths ? min_i64(rows, last->tokens) : last->tokens;
}
