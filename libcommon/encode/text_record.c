#include "encode/text_record.h"

#include "base/memory.h"

#include <inttypes.h>

static const TextEncoder *find_encoder(const TextEncoders *all, PartKind part) {
    for (int i = 0; i < all->count; i++)
        if (all->items[i].row->part == part)
            return &all->items[i];
    return NULL;
}

// With 0 rows, a vector.
static CacheTensor *add_tensor(RecordLayout *layout, const char *name, DType type, int64_t rows,
                               int64_t width) {
    CacheTensor *tensor = &layout->record.tensors[layout->record.count++];
    *tensor =
        rows ? (CacheTensor){"", type, 2, {rows, width}, NULL} : (CacheTensor){"", type, 1, {width}, NULL};
    snprintf(tensor->name, sizeof tensor->name, "%s", name);
    return tensor;
}

// Blocks that lie side by side.
typedef struct {
    int64_t rows, width;
    char *config_paths; // of their encoders; NULL if those are left out
} Band;

static int64_t output_width(const EncoderConfig *config, EncoderOutput output) {
    if (output == OUTPUT_KEPT_STATES)
        return config->state_count * config->width;
    return output == OUTPUT_PROJECTED ? config->projected_width : config->width;
}

// In the tensor that will be added next.
static Band place_blocks(RecordLayout *layout, const TextBlock *blocks, int64_t row) {
    const CacheTensor *tensor = &layout->record.tensors[layout->record.count];
    Band band = {0};
    for (const TextBlock *block = blocks; block->output; block++) {
        const TextEncoder *encoder = find_encoder(layout->encoders, block->encoder);
        bool is_states = block->output & OUTPUT_ANY_STATES;
        band.rows = is_states ? (encoder ? encoder : layout->encoders->items)->tokens : 1;
        if (!encoder)
            continue;
        const char *output = is_states ? "states" : "pooled";
        int64_t width = output_width(&encoder->config, block->output);
        layout->blocks[layout->block_count++] =
            (PlacedBlock){encoder, output, tensor, row, band.width, band.rows, width};
        band.width += width;
        string_join(&band.config_paths, " with ", encoder->config_path);
    }
    return band;
}

static bool lay_out_tensor(RecordLayout *layout, const TextRecipe *recipe, Error *error) {
    const EncodeJob *job = layout->encoders->job;
    Band leading = place_blocks(layout, recipe->leading, 0),
         rest = place_blocks(layout, recipe->blocks, leading.rows);
    int64_t taken = job->transformer.text[layout->record.count].width;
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
    add_tensor(layout, recipe->name, job->stored_type, is_sequence ? rows : 0, width);
    if (is_sequence)
        json_object_set_new(job->settings, CACHE_TEXT_TOKENS, json_integer(rows));
    AUTO_FREE char *setting = string_format("%s" CACHE_WIDTH_SUFFIX, recipe->name);
    json_object_set_new(job->settings, setting, json_integer(width));
    return ok;
}

bool text_record_lay_out(RecordLayout *layout, const TextEncoders *encoders, Error *error) {
    layout->encoders = encoders;
    for (const TextRecipe *tensor = encoders->job->family->text; tensor->name; tensor++)
        if (!lay_out_tensor(layout, tensor, error))
            return false;
    for (PartKind part = PART_FIRST_TEXT; part < PART_TOKENIZER; part++) {
        const TextEncoder *encoder = find_encoder(encoders, part);
        if (encoder)
            layout->ids[encoder - encoders->items] =
                add_tensor(layout, model_parts[part].ids_tensor, DTYPE_I32, 0, encoder->tokens);
    }
    return true;
}

void text_record_release(RecordLayout *layout) {
    for (int i = 0; i < layout->record.count; i++)
        free(layout->record.tensors[i].data);
    free(layout->staging);
}

// Where texts have their own lengths, the sequences are the last encoder's alone.
CacheRecord text_record_of_rows(const RecordLayout *layout, int64_t rows) {
    CacheRecord record = layout->record;
    for (int i = 0; layout->encoders->has_own_lengths && i < record.count; i++)
        if (record.tensors[i].rank > 1 ||
            &layout->record.tensors[i] == layout->ids[layout->encoders->count - 1])
            record.tensors[i].shape[0] = rows;
    return record;
}

static int64_t tensor_bytes(const CacheTensor *tensor) {
    return cache_tensor_elements(tensor) * dtype_bytes(tensor->type);
}

int64_t text_record_bytes(const RecordLayout *layout, int64_t rows) {
    CacheRecord record = text_record_of_rows(layout, rows);
    int64_t bytes = 0;
    for (int i = 0; i < record.count; i++)
        bytes += tensor_bytes(&record.tensors[i]);
    return bytes;
}

static bool needs_staging(const PlacedBlock *block) {
    return block->rows > 1 && block->width < block->tensor->shape[1];
}

int64_t text_record_allocate(RecordLayout *layout, int64_t most_rows) {
    layout->record = text_record_of_rows(layout, most_rows);
    int64_t bytes = 0, staging_bytes = 0;
    // What no encoder writes stays zero.
    for (int i = 0; i < layout->record.count; i++) {
        CacheTensor *tensor = &layout->record.tensors[i];
        tensor->data = NEW(char, tensor_bytes(tensor));
        bytes += tensor_bytes(tensor);
    }
    for (const PlacedBlock *block = layout->blocks; block < layout->blocks + layout->block_count; block++)
        staging_bytes +=
            needs_staging(block) ? block->rows * block->width * dtype_bytes(block->tensor->type) : 0;
    layout->staging = NEW(char, staging_bytes);
    return bytes + staging_bytes;
}

bool text_record_read(const RecordLayout *layout, const TextEncoder *encoder, const Graph *g, int lane,
                      Error *error) {
    for (const PlacedBlock *block = layout->blocks; block < layout->blocks + layout->block_count; block++) {
        if (block->encoder != encoder)
            continue;
        const CacheTensor *tensor = block->tensor;
        int64_t size = dtype_bytes(tensor->type), stride = tensor->shape[tensor->rank - 1] * size;
        char *corner = (char *)tensor->data + block->row * stride + block->column * size;
        if (!runtime_read(layout->encoders->job->runtime, g, encoder_lane_name(block->output, lane).text,
                          needs_staging(block) ? layout->staging : corner, tensor->type, error))
            return false;
        for (int64_t row = 0; needs_staging(block) && row < block->rows; row++)
            memcpy(corner + row * stride, layout->staging + row * block->width * size,
                   (size_t)(block->width * size));
    }
    return true;
}
