#include "encode/text_passes.h"

#include "base/memory.h"

#include <math.h>

enum { TOKEN_STEP = 16, MAX_LANES = 16 };

// A larger pass must save this share of a text's time, since it also delays the answer to a stop signal.
#define LEAST_GAIN 0.1
// What a trial plan leaves free on the host: a larger trial may leave its memory in the heap.
#define TRIAL_BYTES (4 * MIB)
#define TRIAL_BYTES_PER_OP (4 * KIB)

static const TextEncoder *last_encoder(const TextEncoders *all) {
    return &all->items[all->count - 1];
}

// Each size is planned and warmed up, so there are few: 16, 32, 48, 64, 96, 128, 192 and so on.
int64_t text_passes_tokens(const TextEncoders *encoders, int64_t rows) {
    const TextEncoder *last = last_encoder(encoders);
    int64_t step = TOKEN_STEP, tokens = last->row->dropped_tokens + rows;
    while (4 * step < tokens)
        step *= 2;
    return min_i64(round_up(tokens, step), text_encoder_id_count(last));
}

static const Graph *build_graph(const EncodeJob *job, const TextEncoder *encoder, int64_t tokens, int lanes) {
    const EncoderBuilder *builder = encoder->builder;
    Graph *g = runtime_graph(job->runtime, encoder->row->folder);
    if (builder->language_model)
        builder->language_model->build(g, &encoder->config, tokens, lanes);
    else
        builder->build(g, &encoder->config, tokens, family_encoder_outputs(job->family, encoder->row->part));
    return g;
}

// Deals the items into passes of one shape, each of at most `pass_tokens` or else of one text. Returns the
// number of ops in all graphs.
static int64_t build_graphs(TextPasses *passes, int64_t pass_tokens) {
    const TextEncoders *all = passes->layout->encoders;
    const EncodeJob *job = all->job;
    runtime_clear(job->runtime);
    for (int i = 0; i < all->count - 1; i++)
        passes->graphs[i] = build_graph(job, &all->items[i], all->items[i].tokens, 1);
    const Graph *g = NULL;
    int64_t ops = 0;
    int lanes = 0;
    for (EncodeItem *first = job->items, *end = first + job->count; first < end; first += lanes) {
        int64_t most = min_i64(min_i64(pass_tokens / first->shape, MAX_LANES), end - first);
        int count = 1;
        while (count < most && first[count].shape == first->shape)
            count++;
        if (count != lanes || first->shape != first[-1].shape) {
            g = build_graph(job, last_encoder(all), first->shape, count);
            ops += graph_op_count(g);
        }
        for (lanes = 0; lanes < count; lanes++) {
            first[lanes].graph = g;
            first[lanes].lane = lanes;
        }
    }
    return ops;
}

// Its seconds are those of one text of the shape that begins with `typical`.
static Candidate try_passes(TextPasses *passes, int64_t pass_tokens, const EncodeItem *typical,
                            int64_t host_bytes) {
    const EncodeJob *job = passes->layout->encoders->job;
    int64_t ops = build_graphs(passes, pass_tokens);
    RuntimeNeeds needs = encode_job_needs(job, host_bytes + TRIAL_BYTES + ops * TRIAL_BYTES_PER_OP);
    needs.step.parts[0] = (StepPart){typical->graph, 1};
    Candidate candidate = runtime_try_plan(job->runtime, &needs);
    candidate.seconds /= encode_pass_items(job, typical);
    return candidate;
}

// Fetching a streamed weight takes many times as long as multiplying a short text with it. But each further
// text in a pass takes memory from the resident weights, so the planner rates passes of growing size.
static int64_t choose_pass_tokens(TextPasses *passes, int64_t host_bytes) {
    const TextEncoders *all = passes->layout->encoders;
    const EncodeJob *job = all->job;
    if (!last_encoder(all)->builder->language_model || job->count == 1)
        return 0;
    const EncodeItem *typical = &job->items[job->count / 2];
    while (typical > job->items && typical[-1].shape == typical->shape)
        typical--;
    int64_t chosen = 0;
    Candidate best = try_passes(passes, chosen, typical, host_bytes);
    for (int lanes = 2; best.streams && isfinite(best.seconds) && lanes <= MAX_LANES; lanes *= 2) {
        Candidate next = try_passes(passes, lanes * typical->shape, typical, host_bytes);
        if (next.seconds > (1 - LEAST_GAIN) * best.seconds)
            break;
        best = next;
        chosen = lanes * typical->shape;
    }
    return chosen;
}

// Returns their bytes.
static int64_t allocate_inputs(TextPasses *passes) {
    const TextEncoders *all = passes->layout->encoders;
    int64_t tokens = 0, floats = 0;
    for (int i = 0; i < all->count; i++)
        tokens = max_i64(tokens, text_encoder_id_count(&all->items[i]));
    passes->ids = NEW(int32_t, tokens);
    passes->indices = NEW(int32_t, 2 * tokens);
    const TextEncoder *last = last_encoder(all);
    if (last->builder->language_model) {
        int64_t longest = all->job->items->shape;
        passes->embeddings = NEW(float, longest * last->config.width);
        passes->angles = NEW(float, longest * last->config.head_size);
        last->builder->language_model->fill_angles(&last->config, longest, passes->angles);
        int64_t lane_floats = last->config.has_lane_angles ? longest * last->config.head_size : 0;
        passes->lane_angles = NEW(float, lane_floats);
        floats = longest * (last->config.width + last->config.head_size) + lane_floats;
    }
    return 3 * tokens * dtype_bytes(DTYPE_I32) + floats * dtype_bytes(DTYPE_F32);
}

void text_passes_release(TextPasses *passes) {
    free(passes->ids);
    free(passes->indices);
    free(passes->embeddings);
    free(passes->angles);
    free(passes->lane_angles);
}

static bool run_one(const TextPasses *passes, const TextEncoder *encoder, const Graph *g, int64_t tokens,
                    const char *text, Error *error) {
    Runtime *runtime = passes->layout->encoders->job->runtime;
    int64_t needed;
    if (!text_encoder_tokenize(encoder, text, passes->ids, &needed, error))
        return false;
    encoder->builder->fill_indices(&encoder->config, passes->ids, tokens, passes->indices);
    int32_t length = (int32_t)min_i64(needed, tokens);
    return (!encoder->config.masks_padding ||
            runtime_write(runtime, g, "length", &length, DTYPE_I32, error)) &&
           runtime_write(runtime, g, "ids", passes->ids, DTYPE_I32, error) &&
           runtime_write(runtime, g, "indices", passes->indices, DTYPE_I32, error) &&
           runtime_run(runtime, g, error);
}

static bool read_embeddings(const TextEncoder *encoder, const int32_t *ids, int64_t tokens, float *rows,
                            Error *error) {
    int64_t width = encoder->config.width;
    for (int64_t i = 0; i < tokens; i++) {
        float *row = rows + i * width;
        if (i > 0 && ids[i] == ids[i - 1]) // as all through the padding
            memcpy(row, row - width, (size_t)width * sizeof *row);
        else if (!tensor_read(encoder->embeddings, ids[i] * width, width, row, DTYPE_F32, error))
            return false;
    }
    return true;
}

// The padding is all at position 1.
static bool write_lane_angles(const TextPasses *passes, const TextEncoder *encoder, const EncodeItem *item,
                              int64_t length, Error *error) {
    int64_t size = encoder->config.head_size;
    for (int64_t i = 0; i < item->shape; i++)
        memcpy(passes->lane_angles + i * size, passes->angles + (i < length ? i : 1) * size,
               (size_t)size * sizeof(float));
    return runtime_write(passes->layout->encoders->job->runtime, item->graph,
                         encoder_lane_name("angles", item->lane).text, passes->lane_angles, DTYPE_F32, error);
}

static bool run_lanes(const TextPasses *passes, const TextEncoder *encoder, const EncodeItem *first,
                      Error *error) {
    const EncodeJob *job = passes->layout->encoders->job;
    const Graph *g = first->graph;
    for (int lane = 0, lanes = encode_pass_items(job, first); lane < lanes; lane++) {
        int64_t needed;
        if (!text_encoder_tokenize(encoder, first[lane].text, passes->ids, &needed, error) ||
            !read_embeddings(encoder, passes->ids, first->shape, passes->embeddings, error))
            return false;
        int32_t length = (int32_t)min_i64(encoder->row->dropped_tokens + needed, first->shape);
        if (!runtime_write(job->runtime, g, encoder_lane_name("embeddings", lane).text, passes->embeddings,
                           DTYPE_F32, error) ||
            !runtime_write(job->runtime, g, encoder_lane_name("length", lane).text, &length, DTYPE_I32,
                           error) ||
            (encoder->config.has_lane_angles &&
             !write_lane_angles(passes, encoder, &first[lane], length, error)))
            return false;
    }
    return (encoder->config.has_lane_angles ||
            runtime_write(job->runtime, g, "angles", passes->angles, DTYPE_F32, error)) &&
           runtime_run(job->runtime, g, error);
}

// The first item of a pass starts all of it.
static bool start_text(void *state, const EncodeItem *item, Error *error) {
    const TextPasses *passes = state;
    const TextEncoder *last = last_encoder(passes->layout->encoders);
    if (item->lane > 0)
        return true;
    return last->builder->language_model ? run_lanes(passes, last, item, error)
                                         : run_one(passes, last, item->graph, item->shape, item->text, error);
}

static bool finish_text(void *state, const EncodeItem *item, CacheRecord *record, Error *error) {
    const TextPasses *passes = state;
    const RecordLayout *layout = passes->layout;
    const TextEncoders *all = layout->encoders;
    bool ok = text_record_read(layout, last_encoder(all), item->graph, item->lane, error);
    for (int i = 0; ok && i < all->count - 1; i++)
        ok = run_one(passes, &all->items[i], passes->graphs[i], all->items[i].tokens, item->text, error) &&
             text_record_read(layout, &all->items[i], passes->graphs[i], 0, error);
    int64_t needed = 0;
    for (int i = 0; ok && i < all->count; i++) {
        ok = text_encoder_tokenize(&all->items[i], item->text, passes->ids, &needed, error);
        memcpy(layout->ids[i]->data, passes->ids + all->items[i].row->dropped_tokens,
               (size_t)layout->ids[i]->shape[0] * sizeof *passes->ids);
    }
    *record = text_record_of_rows(layout, text_encoders_rows(all, needed));
    return ok;
}

Encoder text_passes_build(TextPasses *passes, RecordLayout *layout) {
    const TextEncoders *all = layout->encoders;
    passes->layout = layout;
    int64_t most_rows = all->job->items->shape - last_encoder(all)->row->dropped_tokens;
    int64_t host_bytes = text_record_allocate(layout, most_rows) + allocate_inputs(passes);
    for (int i = 0; !all->job->has_files && i < all->count; i++)
        host_bytes += all->items[i].builder->tokenizer_bytes;
    build_graphs(passes, choose_pass_tokens(passes, host_bytes));
    return (Encoder){.state = passes,
                     .largest = all->job->items->graph,
                     .host_bytes = host_bytes,
                     .start = start_text,
                     .finish = finish_text};
}
