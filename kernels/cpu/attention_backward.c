// The gradient of attention, from the probabilities of one block of queries and keys at a time.
//
// The keys are divided into ranges, by their number alone. Each range has its own part of dq, and the parts
// are added in order, so the bits do not depend on who computes them. Where the groups (a head of k and v,
// with the heads of q that share it) keep the threads busy, a task takes a whole group. Otherwise it takes
// one range, and the groups run in waves, so that only one wave's parts need room.
#include "kernels/cpu/heads.h"
#include "kernels/cpu/parallel.h"

enum { MAX_KEYS = 192, MAX_QUERIES = 192, CHUNK_QUERIES = 12, LEAST_RANGES = 8 };

typedef struct {
    const Kernels *kernels;
    const OpCall *call;
    Heads heads;
    const Multiplier *multiplier;
    int threads;
    int64_t block_keys, block_queries, range_keys, ranges, groups, stride, scores_stride;
    int64_t wave_groups, first_group; // 0 where a task takes a whole group
    // The workspace has each query's d_out . out, then the parts of dq, and then the workers' scratch.
    int64_t parts, part_floats, workers, workspace_floats;
    // A worker's scratch. The names that end in _t are transposed panels, and those in _p are panels.
    int64_t k_t, v_t, k_p, q, d_out, rows_p, scores, d_scores, scores_p, d_scores_p, dk, dv, floats;
} Plan;

// A range of one block adds straight to the first range's part, which gives the same bits.
static int64_t parts_per_worker(const Plan *p) {
    return p->range_keys > p->block_keys ? 2 : 1;
}

static void divide_work(Plan *p) {
    int64_t tokens = p->heads.tokens;
    p->block_keys = even_part(tokens, MAX_KEYS, LINE_FLOATS);
    p->block_queries = min_i64(tokens, even_part(tokens, MAX_QUERIES, PRODUCT_ROWS));
    p->range_keys = max_i64(1, divide_up(tokens, p->block_keys) / LEAST_RANGES) * p->block_keys;
    p->ranges = divide_up(tokens, p->range_keys);
    p->groups = p->heads.count / p->heads.group;
    if (p->ranges == 1 || parallel_is_balanced(p->threads, p->groups))
        return;
    p->wave_groups = 1;
    while (p->wave_groups < p->groups && !parallel_is_balanced(p->threads, p->wave_groups * p->ranges))
        p->wave_groups++;
}

static Plan plan_for(const Kernels *kernels, int threads, const OpCall *call) {
    Heads h = heads_of(call);
    Plan p = {kernels, call, h, .threads = parallel_threads(threads, heads_cycles(&h, 5))};
    divide_work(&p);
    p.stride = scratch_stride(h.size);
    p.scores_stride = scratch_stride(p.block_keys);
    int64_t key_floats = p.block_keys * p.stride, query_floats = p.block_queries * p.stride;
    p.k_t = scratch_take(&p.floats, key_floats);
    p.v_t = scratch_take(&p.floats, key_floats);
    p.k_p = scratch_take(&p.floats, key_floats);
    p.dk = scratch_take(&p.floats, key_floats);
    p.dv = scratch_take(&p.floats, key_floats);
    p.q = scratch_take(&p.floats, query_floats);
    p.d_out = scratch_take(&p.floats, query_floats);
    p.rows_p = scratch_take(&p.floats, query_floats);
    p.scores = scratch_take(&p.floats, CHUNK_QUERIES * p.scores_stride);
    p.d_scores = scratch_take(&p.floats, CHUNK_QUERIES * p.scores_stride);
    p.scores_p = scratch_take(&p.floats, p.block_queries * p.scores_stride);
    p.d_scores_p = scratch_take(&p.floats, p.block_queries * p.scores_stride);

    int64_t tasks = p.wave_groups ? p.wave_groups * p.ranges : p.groups, workers = min_i64(p.threads, tasks);
    p.part_floats = h.group * h.tokens * p.stride;
    scratch_take(&p.workspace_floats, h.count * h.tokens);
    p.parts = scratch_take(&p.workspace_floats,
                           (p.wave_groups ? tasks : workers * parts_per_worker(&p)) * p.part_floats);
    p.workers = scratch_take(&p.workspace_floats, workers * p.floats);
    return p;
}

int64_t attention_backward_workspace_bytes(int threads, const OpCall *call) {
    return plan_for(NULL, threads, call).workspace_floats * (int64_t)sizeof(float);
}

static void project_tokens(const void *context, int64_t task, int worker) {
    (void)worker;
    const Plan *p = context;
    const Heads *h = &p->heads;
    int64_t first = task * CHUNK_QUERIES, end = min_i64(first + CHUNK_QUERIES, h->tokens);
    for (int64_t token = first; token < end; token++) {
        for (int64_t head = 0; head < h->count; head++) {
            Matrix out = head_part(h, &p->call->in[3], head, token, 1);
            Matrix d_out = head_part(h, &p->call->in[5], head, token, 1);
            ((float *)p->call->workspace)[head * h->tokens + token] = p->kernels->dot(&out, &d_out);
        }
    }
}

typedef struct {
    const Plan *plan;
    float *scratch;
    int64_t head;      // of q; a task starts at its group's first
    int64_t key_count; // that its sample sees
    float *dq;         // the part that it writes
    bool adds_to_dq;
} Work;

static float *part_at(const Plan *p, int64_t part) {
    return (float *)p->call->workspace + p->parts + part * p->part_floats;
}

static Work work_for(const Plan *p, int64_t group, int worker, int64_t part) {
    int64_t head = group * p->heads.group;
    return (Work){p,
                  (float *)p->call->workspace + p->workers + worker * p->floats,
                  head,
                  head_key_count(&p->heads, &p->call->in[6], head),
                  part_at(p, part),
                  false};
}

// Some queries of one head, in a part of dq.
static Matrix dq_rows(const Plan *p, float *part, int64_t head, int64_t query, int64_t queries) {
    const Heads *h = &p->heads;
    return matrix_of_floats(part + (head % h->group * h->tokens + query) * p->stride, queries, h->size,
                            p->stride);
}

static void write_gradient(const Work *w, int output, int64_t first, Matrix sums, float alpha) {
    const Plan *p = w->plan;
    Matrix out = head_part(&p->heads, &p->call->out[output], w->head, first, sums.rows);
    p->kernels->finish(&out, &sums, alpha, &(Matrix){0}, false);
}

static void clear_gradient(const Work *w, int output, int64_t first, int64_t end) {
    const Plan *p = w->plan;
    Matrix out = head_part(&p->heads, &p->call->out[output], w->head, first, end - first);
    p->kernels->blocks[OP_ZERO](&(OpCall){.out = {out}}, (Block){0, out.rows, 0, out.cols});
}

// scores = staged rows, times the keys' transposed panel.
static void multiply_by_keys(const Work *w, int64_t rows, int64_t panel, const Matrix *scores) {
    const Plan *p = w->plan;
    const Multiplier *m = p->multiplier;
    m->multiply(&(Product){scores->rows, scores->cols, multiplier_words(m, p->heads.size), w->scratch + rows,
                           p->stride, 1, w->scratch + panel, scores->data, scores->stride, false, NULL});
}

// A few queries, whose scores stay in the cache. They are `within` rows into the staged block. It adds to
// dq, and leaves the probabilities and the scores' gradient packed for add_for_keys.
static void add_chunk(const Work *w, int64_t query, int64_t within, int64_t queries, int64_t key,
                      int64_t keys) {
    const Plan *p = w->plan;
    const Multiplier *m = p->multiplier;
    int64_t across = p->scores_stride, position = w->head * p->heads.tokens + query;
    const float *log_sum_exp = (const float *)p->call->in[4].data + position;
    const float *expected = (const float *)p->call->workspace + position;
    float *s = w->scratch;
    int64_t packed = multiplier_words(m, within) * across;
    bool in_place = m->type == DTYPE_F32; // rows of fp32 are a panel already
    float *probabilities = s + (in_place ? p->scores_p + packed : p->scores);
    float *gradient = s + (in_place ? p->d_scores_p + packed : p->d_scores);
    Matrix scores = matrix_of_floats(probabilities, queries, keys, across);
    Matrix d_scores = matrix_of_floats(gradient, queries, keys, across);
    Matrix dq = dq_rows(p, w->dq, w->head, query, queries);

    multiply_by_keys(w, p->q + within * p->stride, p->k_t, &scores);
    multiply_by_keys(w, p->d_out + within * p->stride, p->v_t, &d_scores);
    for (int64_t i = 0; i < queries; i++) {
        int64_t seen = p->heads.params.causal ? max_i64(0, min_i64(keys, query + i + 1 - key)) : keys;
        p->kernels->softmax_backward(probabilities + i * across, gradient + i * across, seen,
                                     p->heads.params.scale, log_sum_exp[i], expected[i]);
        for (int64_t unseen = seen; unseen < keys; unseen++)
            probabilities[i * across + unseen] = gradient[i * across + unseen] = 0;
    }
    if (!in_place) { // with the rows' padding, so that the panels keep their odd stride
        m->pack(s + p->scores_p + packed, &(Matrix){probabilities, DTYPE_F32, queries, across, across},
                across);
        m->pack(s + p->d_scores_p + packed, &(Matrix){gradient, DTYPE_F32, queries, across, across}, across);
    }
    m->multiply(&(Product){queries, dq.cols, multiplier_words(m, keys),
                           stage_scores(m, &d_scores, s + p->scores), across, 1, s + p->k_p, dq.data,
                           dq.stride, w->adds_to_dq, NULL});
}

// sums (+)= scores^T rows, while `next` is prefetched.
static void add_for_keys(const Work *w, int64_t scores, int64_t keys, const Matrix *rows, int64_t sums,
                         bool add, Matrix next) {
    const Plan *p = w->plan;
    const Multiplier *m = p->multiplier;
    float *s = w->scratch;
    m->pack(s + p->rows_p, rows, p->kernels->panel_cols);
    m->multiply(&(Product){keys, rows->cols, multiplier_words(m, rows->rows), s + scores, 1, p->scores_stride,
                           s + p->rows_p, s + sums, p->stride, add, &(Prefetch){{next}}});
}

// The block of q or d_out that starts at `query`. Past the end, it is the first block again.
static Matrix query_block(const Work *w, int input, int64_t query) {
    const Plan *p = w->plan;
    int64_t first = query < p->heads.tokens ? query : 0;
    return head_part(&p->heads, &p->call->in[input], w->head, first,
                     min_i64(p->block_queries, p->heads.tokens - first));
}

static void add_block(const Work *w, int64_t query, int64_t key, int64_t keys) {
    const Plan *p = w->plan;
    Matrix q = query_block(w, 0, query), d_out = query_block(w, 5, query);
    q = multiplier_stage(p->multiplier, w->scratch + p->q, p->stride, &q);
    d_out = multiplier_stage(p->multiplier, w->scratch + p->d_out, p->stride, &d_out);
    for (int64_t within = 0; within < q.rows; within += CHUNK_QUERIES)
        add_chunk(w, query + within, within, min_i64(CHUNK_QUERIES, q.rows - within), key, keys);
    bool add = query > 0 || w->head % p->heads.group > 0;
    add_for_keys(w, p->scores_p, keys, &d_out, p->dv, add, query_block(w, 5, query + q.rows));
    add_for_keys(w, p->d_scores_p, keys, &q, p->dk, add, query_block(w, 0, query + q.rows));
}

static void add_key_block(Work w, int64_t key, int64_t keys) {
    const Plan *p = w.plan;
    const Heads *h = &p->heads;
    int64_t panel_cols = p->kernels->panel_cols;
    Matrix k = head_part(h, &p->call->in[1], w.head, key, keys);
    Matrix v = head_part(h, &p->call->in[2], w.head, key, keys);
    p->multiplier->pack_transposed(w.scratch + p->k_t, &k, panel_cols);
    p->multiplier->pack_transposed(w.scratch + p->v_t, &v, panel_cols);
    p->multiplier->pack(w.scratch + p->k_p, &k, panel_cols);
    for (Work member = w; member.head < w.head + h->group; member.head++)
        for (int64_t query = 0; query < h->tokens; query += p->block_queries)
            add_block(&member, query, key, keys);
    write_gradient(&w, 1, key, matrix_of_floats(w.scratch + p->dk, keys, h->size, p->stride),
                   h->params.scale);
    write_gradient(&w, 2, key, matrix_of_floats(w.scratch + p->dv, keys, h->size, p->stride), 1);
}

// Writes dk and dv for the range that starts at `first`. If all of its keys are masked, it leaves w.dq alone.
static void add_range(Work w, int64_t first) {
    const Plan *p = w.plan;
    int64_t end = min_i64(first + p->range_keys, p->heads.tokens), seen = min_i64(end, w.key_count);
    for (int64_t key = first; key < seen; key += p->block_keys, w.adds_to_dq = true)
        add_key_block(w, key, min_i64(p->block_keys, seen - key));
    for (int output = 1; seen < end && output <= 2; output++)
        clear_gradient(&w, output, max_i64(first, seen), end);
}

// Adds some rows of another part to w->dq.
static void add_part(const Work *w, float *part, int64_t query, int64_t queries) {
    Matrix sums = dq_rows(w->plan, w->dq, w->head, query, queries);
    Matrix more = dq_rows(w->plan, part, w->head, query, queries);
    w->plan->kernels->finish(&sums, &more, 1, &(Matrix){0}, true);
}

static void write_dq(const Work *w, int64_t query, int64_t queries) {
    write_gradient(w, 0, query, dq_rows(w->plan, w->dq, w->head, query, queries),
                   w->plan->heads.params.scale);
}

static void run_group(const void *context, int64_t group, int worker) {
    const Plan *p = context;
    const Heads *h = &p->heads;
    Work w = work_for(p, group, worker, worker * parts_per_worker(p)), later = w;
    later.dq += (parts_per_worker(p) - 1) * p->part_floats;
    later.adds_to_dq = later.dq == w.dq;
    add_range(w, 0);
    for (int64_t key = p->range_keys; key < h->tokens; key += p->range_keys) {
        add_range(later, key);
        if (!later.adds_to_dq && key < w.key_count)
            add_part(&w, later.dq, 0, h->group * h->tokens);
    }
    for (Work member = w; member.head < w.head + h->group; member.head++)
        write_dq(&member, 0, h->tokens);
}

static void run_range(const void *context, int64_t task, int worker) {
    const Plan *p = context;
    add_range(work_for(p, p->first_group + task / p->ranges, worker, task), task % p->ranges * p->range_keys);
}

// A task takes a block of one head's queries.
static void join_parts(const void *context, int64_t task, int worker) {
    (void)worker;
    const Plan *p = context;
    const Heads *h = &p->heads;
    int64_t blocks = divide_up(h->tokens, p->block_queries), head = task / blocks, group = head / h->group;
    int64_t query = task % blocks * p->block_queries, queries = min_i64(p->block_queries, h->tokens - query);
    Work w = work_for(p, p->first_group + group, 0, group * p->ranges);
    w.head += head % h->group;
    for (int64_t range = 1; range * p->range_keys < w.key_count; range++)
        add_part(&w, part_at(p, group * p->ranges + range), query, queries);
    write_dq(&w, query, queries);
}

void attention_backward_run(const Cpu *cpu, const OpCall *call) {
    Plan p = plan_for(cpu->kernels, cpu->threads, call);
    p.multiplier = heads_multiplier(cpu, call);
    int64_t query_blocks = divide_up(p.heads.tokens, p.block_queries);
    parallel_run(p.threads, divide_up(p.heads.tokens, CHUNK_QUERIES), project_tokens, &p);
    if (!p.wave_groups) {
        parallel_run(p.threads, p.groups, run_group, &p);
        return;
    }
    for (; p.first_group < p.groups; p.first_group += p.wave_groups) {
        int64_t groups = min_i64(p.wave_groups, p.groups - p.first_group);
        parallel_run(p.threads, groups * p.ranges, run_range, &p);
        parallel_run(p.threads, groups * p.heads.group * query_blocks, join_parts, &p);
    }
}
