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
        encoder->config_path = file->path;
        all->any_length = encoder->config.max_tokens ? all->any_length : encoder;
        job->components[job->component_count++] = row->folder;
    }
    return true;
}

void text_encoders_close(TextEncoders *all) {
    for (int i = 0; i < all->count; i++) {
        tokenizer_close(all->items[i].tokenizer);
        free(all->items[i].ids);
        free(all->items[i].indices);
    }
    for (int i = 0; i < all->record.count; i++)
        free(all->record.tensors[i].data);
    free(all->staging);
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

static TextEncoder *find_encoder(TextEncoders *all, PartKind part) {
    for (int i = 0; i < all->count; i++)
        if (all->items[i].row->part == part)
            return &all->items[i];
    return NULL;
}

// With 0 rows, a vector.
static CacheTensor *add_tensor(TextEncoders *all, const char *name, DType type, int64_t rows, int64_t width) {
    CacheTensor *tensor = &all->record.tensors[all->record.count++];
    *tensor =
        rows ? (CacheTensor){"", type, 2, {rows, width}, NULL} : (CacheTensor){"", type, 1, {width}, NULL};
    snprintf(tensor->name, sizeof tensor->name, "%s", name);
    all->record_bytes += cache_tensor_elements(tensor) * dtype_bytes(type);
    return tensor;
}

// Blocks that lie side by side.
typedef struct {
    int64_t rows, width;
    char *config_paths; // of their encoders; NULL if those are left out
} Band;

// In the tensor that will be added next.
static Band place_blocks(TextEncoders *all, const TextBlock *blocks, int64_t row) {
    const CacheTensor *tensor = &all->record.tensors[all->record.count];
    Band band = {0};
    for (const TextBlock *block = blocks; block->output; block++) {
        const TextEncoder *encoder = find_encoder(all, block->encoder);
        bool is_states = block->output & OUTPUT_ANY_STATES;
        band.rows = is_states ? (encoder ? encoder : all->items)->tokens : 1;
        if (!encoder)
            continue;
        const char *output = is_states ? "states" : "pooled";
        int64_t width =
            block->output == OUTPUT_PROJECTED ? encoder->config.projected_width : encoder->config.width;
        all->blocks[all->block_count++] =
            (PlacedBlock){encoder, output, tensor, row, band.width, band.rows, width};
        band.width += width;
        string_join(&band.config_paths, " with ", encoder->config_path);
    }
    return band;
}

static bool lay_out_tensor(TextEncoders *all, const TextRecipe *recipe, Error *error) {
    const EncodeJob *job = all->job;
    Band leading = place_blocks(all, recipe->leading, 0),
         rest = place_blocks(all, recipe->blocks, leading.rows);
    int64_t taken = job->transformer.text[all->record.count].width;
    int64_t rows = leading.rows + rest.rows, width = rest.config_paths ? rest.width : taken;
    bool ok = encode_job_check_width(job, recipe->width_key, taken, width, rest.config_paths, error);
    if (ok && leading.width > width)
        ok = fail(error,
                  "%s gives states of %" PRId64 " features, but the transformer's %s has %" PRId64
                  "; use parts of one model",
                  leading.config_paths, leading.width, recipe->name, width);
    free(leading.config_paths);
    free(rest.config_paths);
    bool is_sequence = recipe->blocks->output & OUTPUT_ANY_STATES;
    add_tensor(all, recipe->name, job->stored_type, is_sequence ? rows : 0, width);
    if (is_sequence)
        json_object_set_new(job->settings, CACHE_TEXT_TOKENS, json_integer(rows));
    AUTO_FREE char *setting = string_format("%s" CACHE_WIDTH_SUFFIX, recipe->name);
    json_object_set_new(job->settings, setting, json_integer(width));
    return ok;
}

static bool hash_recipe(const TextEncoders *all, Hash *recipe, Error *error) {
    Hasher *hasher = hasher_new();
    for (int i = 0; i < all->count; i++)
        hasher_add_int(hasher, all->items[i].tokens);
    for (int i = 0; i < all->count; i++)
        tokenizer_hash_settings(all->items[i].tokenizer, hasher);
    bool ok = true;
    for (int i = 0; ok && i < all->count; i++)
        ok = provenance_record(all->job->source, all->items[i].row->tokenizer_folder, all->job->settings,
                               hasher, error);
    // No encoder's config then gives the width of the states.
    if (all->left_out)
        hasher_add_int(hasher, all->record.tensors->shape[1]);
    *recipe = hasher_finish(hasher);
    return ok;
}

bool text_encoders_prepare(TextEncoders *all, int64_t tokens, Hash *recipe, Error *error) {
    const EncodeJob *job = all->job;
    for (int i = 0; job->has_files && i < all->count; i++)
        if (!open_tokenizer(job->source, &all->items[i], error))
            return false;
    set_lengths(all, tokens);
    for (const TextRecipe *tensor = job->family->text; tensor->name; tensor++)
        if (!lay_out_tensor(all, tensor, error))
            return false;
    for (PartKind part = PART_FIRST_TEXT; part < PART_TOKENIZER; part++) {
        TextEncoder *encoder = find_encoder(all, part);
        if (!encoder)
            continue;
        encoder->ids = NEW(int32_t, encoder->tokens);
        encoder->indices = NEW(int32_t, 2 * encoder->tokens);
        encoder->ids_tensor = add_tensor(all, model_parts[part].ids_tensor, DTYPE_I32, 0, encoder->tokens);
    }
    if (all->left_out)
        provenance_forget(all->left_out, job->settings);
    return !job->has_files || hash_recipe(all, recipe, error);
}

static bool tokenize(const TextEncoder *encoder, const char *text, int64_t *needed, Error *error) {
    int32_t *ids = encoder->ids;
    if (!tokenizer_encode(encoder->tokenizer, text, ids, encoder->tokens, needed, error))
        return false;
    for (int64_t i = 0; i < encoder->tokens; i++)
        if (ids[i] >= encoder->config.vocabulary)
            return fail(error,
                        "%s gives the id %" PRId32 ", but %s has a \"vocab_size\" of %" PRId64
                        "; use the encoder's own tokenizer",
                        encoder->vocabulary_path, ids[i], encoder->config_path, encoder->config.vocabulary);
    return true;
}

bool text_encoders_check(const TextEncoders *all, const char *text, int64_t *needed, Error *error) {
    for (int i = 0; i < all->count; i++)
        if (!tokenize(&all->items[i], text, needed, error))
            return false;
    return true;
}

static bool needs_staging(const PlacedBlock *block) {
    return block->rows > 1 && block->width < block->tensor->shape[1];
}

int64_t text_encoders_build(TextEncoders *all) {
    const EncodeJob *job = all->job;
    for (TextEncoder *encoder = all->items; encoder < all->items + all->count; encoder++) {
        encoder->graph = runtime_graph(job->runtime, encoder->row->folder);
        encoder->builder->build(encoder->graph, &encoder->config, encoder->tokens,
                                family_encoder_outputs(job->family, encoder->row->part));
    }
    // What no encoder writes stays zero.
    for (CacheTensor *tensor = all->record.tensors; tensor < all->record.tensors + all->record.count;
         tensor++)
        tensor->data = NEW(char, (cache_tensor_elements(tensor) * dtype_bytes(tensor->type)));
    int64_t staging_bytes = 0;
    for (const PlacedBlock *block = all->blocks; block < all->blocks + all->block_count; block++)
        staging_bytes +=
            needs_staging(block) ? block->rows * block->width * dtype_bytes(job->stored_type) : 0;
    all->staging = NEW(char, staging_bytes);
    return all->record_bytes + staging_bytes;
}

static bool run(Runtime *runtime, const TextEncoder *encoder, const char *text, Error *error) {
    if (!tokenize(encoder, text, NULL, error))
        return false;
    encoder->builder->fill_indices(&encoder->config, encoder->ids, encoder->tokens, encoder->indices);
    return runtime_write(runtime, encoder->graph, "ids", encoder->ids, DTYPE_I32, error) &&
           runtime_write(runtime, encoder->graph, "indices", encoder->indices, DTYPE_I32, error) &&
           runtime_run(runtime, encoder->graph, error);
}

static bool read_outputs(const TextEncoders *all, const TextEncoder *encoder, Error *error) {
    memcpy(encoder->ids_tensor->data, encoder->ids, (size_t)encoder->tokens * sizeof *encoder->ids);
    for (const PlacedBlock *block = all->blocks; block < all->blocks + all->block_count; block++) {
        if (block->encoder != encoder)
            continue;
        const CacheTensor *tensor = block->tensor;
        int64_t size = dtype_bytes(tensor->type), stride = tensor->shape[tensor->rank - 1] * size;
        char *corner = (char *)tensor->data + block->row * stride + block->column * size;
        if (!runtime_read(all->job->runtime, encoder->graph, block->output,
                          needs_staging(block) ? all->staging : corner, tensor->type, error))
            return false;
        for (int64_t row = 0; needs_staging(block) && row < block->rows; row++)
            memcpy(corner + row * stride, all->staging + row * block->width * size,
                   (size_t)(block->width * size));
    }
    return true;
}

bool text_encoders_start(void *state, const EncodeItem *item, Error *error) {
    const TextEncoders *all = state;
    return run(all->job->runtime, &all->items[all->count - 1], item->text, error);
}

bool text_encoders_finish(void *state, const EncodeItem *item, CacheRecord *record, Error *error) {
    const TextEncoders *all = state;
    *record = all->record;
    bool ok = read_outputs(all, &all->items[all->count - 1], error);
    for (int i = 0; ok && i < all->count - 1; i++)
        ok = run(all->job->runtime, &all->items[i], item->text, error) &&
             read_outputs(all, &all->items[i], error);
    return ok;
}
