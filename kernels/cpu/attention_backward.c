// The gradient of attention, from the probabilities of one block of queries and keys at a time.
//
// A task takes a whole group (a head of k and v, with the heads of q that share it), at five products a
// block. With too few groups for the threads, some tasks take a block of keys for dk and dv, and others a
// block of queries for dq. That costs seven products, and gives the same bits, since every sum keeps its
// order.
#include "kernels/cpu/heads.h"
#include "kernels/cpu/parallel.h"

enum { MAX_KEYS = 192, MAX_QUERIES = 192 };

typedef struct {
    const Kernels *kernels;
    const OpCall *call;
    Heads heads;
    const Multiplier *multiplier;
    int threads;
    int64_t block_keys, block_queries, key_blocks, groups, tasks_per_group, stride, scores_stride;
    int64_t shared_floats; // each query's d_out . out, which comes first in the workspace
    // A worker's scratch. The names that end in _t are transposed panels, and those in _p are panels.
    int64_t k_t, v_t, k_p, q, d_out, rows_p, scores, d_scores, rounded, dq, dk, dv, floats;
} Plan;

static Plan plan_for(const Kernels *kernels, int threads, const OpCall *call) {
    Heads h = heads_of(call);
    Plan p = {kernels, call, h, .threads = parallel_threads(threads, heads_cycles(&h, 5))};
    p.block_keys = even_part(h.tokens, MAX_KEYS, LINE_FLOATS);
    p.block_queries = min_i64(h.tokens, even_part(h.tokens, MAX_QUERIES, PRODUCT_ROWS));
    p.key_blocks = divide_up(h.tokens, p.block_keys);
    p.groups = h.count / h.group;
    bool splits = p.key_blocks > 1 && 5 * round_up(p.groups, p.threads) > 7 * p.groups;
    p.tasks_per_group = splits ? p.key_blocks + divide_up(h.tokens, p.block_queries) : 1;
    p.stride = scratch_stride(h.size);
    p.scores_stride = scratch_stride(p.block_keys);
    scratch_take(&p.shared_floats, h.count * h.tokens);
    int64_t key_floats = p.block_keys * p.stride, query_floats = p.block_queries * p.stride;
    p.k_t = scratch_take(&p.floats, key_floats);
    p.v_t = scratch_take(&p.floats, key_floats);
    p.k_p = scratch_take(&p.floats, key_floats);
    p.dk = scratch_take(&p.floats, key_floats);
    p.dv = scratch_take(&p.floats, key_floats);
    p.q = scratch_take(&p.floats, query_floats);
    p.d_out = scratch_take(&p.floats, query_floats);
    p.rows_p = scratch_take(&p.floats, query_floats);
    p.scores = scratch_take(&p.floats, p.block_queries * p.scores_stride);
    p.d_scores = scratch_take(&p.floats, p.block_queries * p.scores_stride);
    p.rounded = scratch_take(&p.floats, p.block_queries * p.scores_stride);
    p.dq = scratch_take(&p.floats, h.group * (splits ? query_floats : h.tokens * p.stride));
    return p;
}

int64_t attention_backward_workspace_bytes(int threads, const OpCall *call) {
    Plan p = plan_for(NULL, threads, call);
    int64_t workers = min_i64(p.threads, p.groups * p.tasks_per_group);
    return (p.shared_floats + workers * p.floats) * (int64_t)sizeof(float);
}

static void project_tokens(const void *context, int64_t task, int worker) {
    (void)worker;
    const Plan *p = context;
    const Heads *h = &p->heads;
    int64_t first = task * p->block_queries, end = min_i64(first + p->block_queries, h->tokens);
    for (int64_t token = first; token < end; token++) {
        for (int64_t head = 0; head < h->count; head++) {
            Matrix out = head_part(h, &p->call->in[3], head, token, 1);
            Matrix d_out = head_part(h, &p->call->in[5], head, token, 1);
            ((float *)p->call->workspace)[head * h->tokens + token] = p->kernels->dot(&out, &d_out);
        }
    }
}

// One task: `area` has queries as rows and keys as columns.
typedef struct {
    const Plan *plan;
    float *scratch;
    int64_t head; // of q; a task starts at its group's first
    Block area;
    bool wants_dq, wants_dk_dv;
} Work;

// scores = the input's rows for these queries, times the keys' transposed panel. Returns the rows, as staged.
static Matrix multiply_by_keys(const Work *w, int input, int64_t query, int64_t room, int64_t panel,
                               const Matrix *scores) {
    const Plan *p = w->plan;
    const Multiplier *m = p->multiplier;
    Matrix from = head_part(&p->heads, &p->call->in[input], w->head, query, scores->rows);
    Matrix rows = multiplier_stage(m, w->scratch + room, p->stride, &from);
    m->multiply(&(Product){scores->rows, scores->cols, multiplier_words(m, rows.cols), rows.data, p->stride,
                           1, w->scratch + panel, scores->data, scores->stride, false});
    return rows;
}

// sums (+)= scores^T rows
static void add_for_keys(const Work *w, const Matrix *scores, const Matrix *rows, int64_t sums, bool add) {
    const Plan *p = w->plan;
    const Multiplier *m = p->multiplier;
    Product product = {scores->cols,
                       rows->cols,
                       multiplier_words(m, rows->rows),
                       scores->data,
                       1,
                       scores->stride,
                       w->scratch + p->rows_p,
                       w->scratch + sums,
                       p->stride,
                       add};
    m->pack(w->scratch + p->rows_p, rows, p->kernels->panel_cols);
    if (m->type != DTYPE_F32) {
        product.a = w->scratch + p->rounded;
        product.a_depth_step = round_up(scores->cols, LINE_FLOATS);
        m->pack(w->scratch + p->rounded, scores, product.a_depth_step);
    }
    m->multiply(&product);
}

static void write_gradient(const Work *w, int output, int64_t offset, int64_t first, int64_t end,
                           float alpha) {
    const Plan *p = w->plan;
    Matrix out = head_part(&p->heads, &p->call->out[output], w->head, first, end - first);
    Matrix sums = matrix_of_floats(w->scratch + offset, end - first, p->heads.size, p->stride);
    p->kernels->finish(&out, &sums, alpha, &(Matrix){0}, false);
}

static void clear_gradient(const Work *w, int output, int64_t first, int64_t end) {
    const Plan *p = w->plan;
    Matrix out = head_part(&p->heads, &p->call->out[output], w->head, first, end - first);
    p->kernels->blocks[OP_ZERO](&(OpCall){.out = {out}}, (Block){0, out.rows, 0, out.cols});
}

// Where the scratch has this query's dq.
static int64_t dq_offset(const Work *w, int64_t query) {
    const Plan *p = w->plan;
    int64_t queries = w->area.end_row - w->area.first_row;
    return p->dq + (w->head % p->heads.group * queries + query - w->area.first_row) * p->stride;
}

static void add_block(const Work *w, int64_t query, int64_t queries, int64_t key, int64_t keys) {
    const Plan *p = w->plan;
    const Multiplier *m = p->multiplier;
    int64_t across = p->scores_stride, position = w->head * p->heads.tokens + query;
    const float *log_sum_exp = (const float *)p->call->in[4].data + position;
    const float *expected = (const float *)p->call->workspace + position;
    float *s = w->scratch;
    Matrix scores = matrix_of_floats(s + p->scores, queries, keys, across);
    Matrix d_scores = matrix_of_floats(s + p->d_scores, queries, keys, across);

    Matrix q = multiply_by_keys(w, 0, query, p->q, p->k_t, &scores);
    Matrix d_out = multiply_by_keys(w, 5, query, p->d_out, p->v_t, &d_scores);
    for (int64_t i = 0; i < queries; i++)
        p->kernels->softmax_backward(s + p->scores + i * across, s + p->d_scores + i * across, keys,
                                     p->heads.params.scale, log_sum_exp[i], expected[i]);
    if (w->wants_dk_dv) {
        bool add = query > 0 || w->head % p->heads.group > 0;
        add_for_keys(w, &scores, &d_out, p->dv, add);
        add_for_keys(w, &d_scores, &q, p->dk, add);
    }
    if (w->wants_dq)
        m->multiply(&(Product){queries, p->heads.size, multiplier_words(m, keys),
                               stage_scores(m, &d_scores, s + p->rounded), across, 1, s + p->k_p,
                               s + dq_offset(w, query), p->stride, key > 0});
}

static void add_key_block(Work w, int64_t key, int64_t keys) {
    const Plan *p = w.plan;
    const Heads *h = &p->heads;
    int64_t panel_cols = p->kernels->panel_cols;
    Matrix k = head_part(h, &p->call->in[1], w.head, key, keys);
    Matrix v = head_part(h, &p->call->in[2], w.head, key, keys);
    p->multiplier->pack_transposed(w.scratch + p->k_t, &k, panel_cols);
    p->multiplier->pack_transposed(w.scratch + p->v_t, &v, panel_cols);
    if (w.wants_dq)
        p->multiplier->pack(w.scratch + p->k_p, &k, panel_cols);
    for (Work member = w; member.head < w.head + h->group; member.head++)
        for (int64_t query = w.area.first_row; query < w.area.end_row; query += p->block_queries)
            add_block(&member, query, min_i64(p->block_queries, w.area.end_row - query), key, keys);
    if (w.wants_dk_dv) {
        write_gradient(&w, 1, p->dk, key, key + keys, h->params.scale);
        write_gradient(&w, 2, p->dv, key, key + keys, 1);
    }
}

static void run_work(Work w) {
    const Plan *p = w.plan;
    const Heads *h = &p->heads;
    Block area = w.area;
    int64_t end = min_i64(area.end_col, head_key_count(h, &p->call->in[6], w.head));
    for (int64_t key = area.first_col; key < end; key += p->block_keys)
        add_key_block(w, key, min_i64(p->block_keys, end - key));
    for (int output = 1; w.wants_dk_dv && end < area.end_col && output <= 2; output++)
        clear_gradient(&w, output, max_i64(area.first_col, end), area.end_col);
    for (Work member = w; w.wants_dq && member.head < w.head + h->group; member.head++)
        write_gradient(&member, 0, dq_offset(&member, area.first_row), area.first_row, area.end_row,
                       h->params.scale);
}

static void run_task(const void *context, int64_t task, int worker) {
    const Plan *p = context;
    int64_t tokens = p->heads.tokens, part = task % p->tasks_per_group;
    float *scratch = (float *)p->call->workspace + p->shared_floats + worker * p->floats;
    Work w = {p, scratch, task / p->tasks_per_group * p->heads.group, {0, tokens, 0, tokens}, true, true};
    if (p->tasks_per_group > 1 && part < p->key_blocks) {
        w.area.first_col = part * p->block_keys;
        w.area.end_col = min_i64(w.area.first_col + p->block_keys, tokens);
        w.wants_dq = false;
    } else if (p->tasks_per_group > 1) {
        w.area.first_row = (part - p->key_blocks) * p->block_queries;
        w.area.end_row = min_i64(w.area.first_row + p->block_queries, tokens);
        w.wants_dk_dv = false;
    }
    run_work(w);
}

void attention_backward_run(const Cpu *cpu, const OpCall *call) {
    Plan p = plan_for(cpu->kernels, cpu->threads, call);
    p.multiplier = heads_multiplier(cpu, call);
    parallel_run(p.threads, divide_up(p.heads.tokens, p.block_queries), project_tokens, &p);
    parallel_run(p.threads, p.groups * p.tasks_per_group, run_task, &p);
}
