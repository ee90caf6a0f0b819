#include "train/optimizer.h"

#include "base/memory.h"
#include "base/random.h"

#include <math.h>

enum { LEAST_CODED_ELEMENTS = 4096 }; // as in bitsandbytes, a smaller tensor keeps fp32 moments

typedef struct {
    Graph *g;
    const Parameters *p;
    Tensor settings, norm, key;
} Builder;

// A state whose type the parameters have already.
static Tensor whole(Graph *g, StateKind kind) {
    return graph_state(g, kind, graph_parameters(g)->types[kind]);
}

static Tensor part(const Builder *b, StateKind kind, const TrainedTensor *tensor) {
    return graph_state_of(b->g, kind, b->p->types[kind], tensor);
}

static Tensor side(const Builder *b, const char *prefix, const TrainedTensor *tensor, DType type,
                   int64_t rows, int64_t cols) {
    char *name = string_format("%s.%s", prefix, tensor->name);
    Tensor state = graph_side_state(b->g, name, type, rows, cols);
    free(name);
    return state;
}

static void copy_master(Graph *g, Tensor to) {
    graph_add_op(g,
                 &(Op){OP_GATED_ADD, .in = {NO_TENSOR, whole(g, graph_parameters(g)->master)}, .out = {to}});
}

static void add_adamw(const Builder *b, DType moments) {
    Graph *g = b->g;
    graph_add_op(g,
                 &(Op){OP_ADAMW, .in = {b->settings, b->norm, b->key},
                       .out = {whole(g, b->p->master), whole(g, STATE_GRADIENT),
                               graph_state(g, STATE_MOMENT1, moments), graph_state(g, STATE_MOMENT2, moments),
                               b->p->master == STATE_WORKING ? NO_TENSOR : whole(g, STATE_WORKING)}});
}

static void add_prodigy(const Builder *b, ProdigyParams params) {
    Graph *g = b->g;
    Tensor weights = whole(g, b->p->master);
    Tensor first = graph_state(g, STATE_MOMENT1, DTYPE_F32),
           second = graph_state(g, STATE_MOMENT2, DTYPE_F32);
    Tensor scalars = graph_side_state(g, "prodigy_scalars", DTYPE_F32, 1, PRODIGY_SCALAR_COUNT);
    graph_add_op(g, &(Op){OP_PRODIGY_ESTIMATE, .params.prodigy = params,
                          .in = {b->settings, b->norm, weights, graph_state(g, STATE_INITIAL, DTYPE_F32)},
                          .out = {whole(g, STATE_GRADIENT), first, second,
                                  graph_state(g, STATE_PRODIGY_SUM, DTYPE_F32), scalars}});
    graph_add_op(g, &(Op){OP_PRODIGY_STEP, .in = {b->settings, scalars, first, second}, .out = {weights}});
}

static Op tensor_update(const Builder *b, OptimizerKind kind, const TrainedTensor *t) {
    Tensor gradient = part(b, STATE_GRADIENT, t);
    Op op = {.in = {b->settings, b->norm, b->key, gradient}, .out = {part(b, b->p->master, t)}};
    int64_t count = t->rows * t->cols;
    if (kind == OPTIMIZER_ADAFACTOR) {
        // For a vector, which is one row, the factored average is the full one.
        op.kind = OP_ADAFACTOR;
        op.out[1] = side(b, "exp_avg_sq_row", t, DTYPE_F32, 1, t->rows);
        op.out[2] = side(b, "exp_avg_sq_col", t, DTYPE_F32, 1, t->cols);
    } else if (count >= LEAST_CODED_ELEMENTS) {
        op.kind = OP_ADAMW8;
        op.out[1] = side(b, "exp_avg_codes", t, DTYPE_U8, 1, count);
        op.out[2] = side(b, "exp_avg_sq_codes", t, DTYPE_U8, 1, count);
        op.out[3] = side(b, "absmax", t, DTYPE_F32, 2, divide_up(count, CODE_BLOCK));
    } else {
        op.kind = OP_ADAMW;
        op.in[3] = NO_TENSOR;
        op.out[1] = gradient;
        op.out[2] = side(b, "exp_avg", t, DTYPE_F32, t->rows, t->cols);
        op.out[3] = side(b, "exp_avg_sq", t, DTYPE_F32, t->rows, t->cols);
    }
    return op;
}

static void add_tensor_updates(const Builder *b, OptimizerKind kind) {
    for (int i = 0; i < b->p->tensor_count; i++) {
        Op op = tensor_update(b, kind, &b->p->tensors[i]);
        op.params.stream = (uint32_t)i;
        graph_add_op(b->g, &op);
    }
    // All of it, because a pass that is not finite leaves NaN in the padding too.
    graph_add_op(b->g, &(Op){OP_ZERO, .out = {whole(b->g, STATE_GRADIENT)}});
}

static Graph *build_update(Runtime *runtime, const Recipe *recipe) {
    Graph *g = runtime_graph(runtime, "optimizer");
    Builder b = {.g = g, .p = graph_parameters(g)};
    b.settings = graph_input(g, "settings", DTYPE_F32, 1, UPDATE_SETTING_COUNT);
    if (recipe->optimizer != OPTIMIZER_PRODIGY)
        b.key = graph_input(g, "key", DTYPE_I32, 1, 2);
    b.norm = graph_tensor(g, DTYPE_F32, 1, 1);
    graph_add_op(g, &(Op){OP_GRADIENT_NORM, .in = {whole(g, STATE_GRADIENT)}, .out = {b.norm}});
    graph_output(g, "norm", b.norm);

    if (recipe->optimizer == OPTIMIZER_ADAMW || recipe->optimizer == OPTIMIZER_ADAMW_BF16) {
        add_adamw(&b, recipe->optimizer == OPTIMIZER_ADAMW ? DTYPE_F32 : DTYPE_BF16);
    } else {
        if (recipe->optimizer == OPTIMIZER_PRODIGY)
            add_prodigy(&b, (ProdigyParams){recipe->prodigy_corrects_bias, recipe->prodigy_safeguard});
        else
            add_tensor_updates(&b, recipe->optimizer);
        if (b.p->master != STATE_WORKING)
            copy_master(g, whole(g, STATE_WORKING));
    }
    if (recipe->use_ema)
        graph_add_op(g, &(Op){OP_AVERAGE, .in = {b.settings, b.norm, whole(g, b.p->master)},
                              .out = {graph_state(g, STATE_AVERAGE, DTYPE_F32)}});
    return g;
}

bool optimizer_needs_fp32(OptimizerKind kind) {
    return kind == OPTIMIZER_ADAMW || kind == OPTIMIZER_PRODIGY;
}

Optimizer optimizer_build(Runtime *runtime, const Recipe *recipe) {
    static const StateKind copies[] = {STATE_INITIAL, STATE_AVERAGE};
    Optimizer o = {runtime, recipe, .update = build_update(runtime, recipe)};
    for (int i = 0; i < COUNT_OF(copies); i++) {
        if (!runtime_parameters(runtime)->used[copies[i]])
            continue;
        o.start = o.start ? o.start : runtime_graph(runtime, "optimizer");
        copy_master(o.start, whole(o.start, copies[i]));
    }
    return o;
}

bool optimizer_start(const Optimizer *o, Error *error) {
    return !o->start || runtime_run(o->runtime, o->start, error);
}

// As in diffusers' EMAModel, the decay rises from 0, so that a short run's average forgets its start.
static double average_decay(const Recipe *recipe, int64_t update) {
    return update == 1 ? 0 : fmin(recipe->ema_decay, (double)update / (double)(update + 9));
}

static bool write_settings(const Optimizer *o, int64_t update, double learning_rate, Error *error) {
    const Recipe *recipe = o->recipe;
    bool factored = recipe->optimizer == OPTIMIZER_ADAFACTOR;
    bool coupled = recipe->optimizer == OPTIMIZER_PRODIGY && !recipe->prodigy_decouple;
    double beta3 = recipe->prodigy_beta3 > 0 ? recipe->prodigy_beta3 : sqrt(recipe->beta2);
    float settings[UPDATE_SETTING_COUNT] = {
        [UPDATE_LEARNING_RATE] = (float)learning_rate,
        [UPDATE_ONE_MINUS_BETA1] = (float)(1 - recipe->beta1),
        [UPDATE_ONE_MINUS_BETA2] = (float)(factored ? pow((double)update, -0.8) : 1 - recipe->beta2),
        [UPDATE_EPSILON] = factored ? 1e-30F : (float)recipe->epsilon,
        [UPDATE_WEIGHT_DECAY] = coupled ? 0 : (float)recipe->weight_decay,
        [UPDATE_CORRECTION1] = (float)(1 - pow(recipe->beta1, (double)update)),
        [UPDATE_CORRECTION2] = (float)(1 - pow(recipe->beta2, (double)update)),
        [UPDATE_MAX_NORM] = (float)recipe->max_grad_norm,
        [UPDATE_ONE_MINUS_BETA3] = (float)(1 - beta3),
        [UPDATE_COUPLED_DECAY] = coupled ? (float)recipe->weight_decay : 0,
        [UPDATE_AVERAGE_SHARE] = (float)(1 - average_decay(recipe, update)),
    };
    return runtime_write(o->runtime, o->update, "settings", settings, DTYPE_F32, error);
}

static bool write_key(const Optimizer *o, int64_t update, Error *error) {
    Random random = random_stream((uint64_t)o->recipe->seed, RANDOM_ROUNDING, (uint64_t)update);
    uint64_t key = random_bits(&random);
    uint32_t halves[] = {(uint32_t)key, (uint32_t)(key >> 32)};
    return runtime_write(o->runtime, o->update, "key", halves, DTYPE_I32, error);
}

bool optimizer_step(const Optimizer *o, int64_t update, double learning_rate, float *gradient_norm,
                    Error *error) {
    return write_settings(o, update, learning_rate, error) &&
           (o->recipe->optimizer == OPTIMIZER_PRODIGY || write_key(o, update, error)) &&
           runtime_run(o->runtime, o->update, error) &&
           runtime_read(o->runtime, o->update, "norm", gradient_norm, DTYPE_F32, error);
}

double scheduled_learning_rate(const Recipe *recipe, int64_t step, int64_t total_steps) {
    int64_t done = step - 1, warmup = recipe->warmup_steps;
    if (done < warmup)
        return recipe->learning_rate * (double)done / (double)warmup;
    double along = (double)(done - warmup) / (double)max_i64(total_steps - warmup, 1);
    if (recipe->schedule == SCHEDULE_LINEAR)
        return recipe->learning_rate * (1 - along);
    if (recipe->schedule == SCHEDULE_COSINE)
        return recipe->learning_rate * (1 + cos(M_PI * along)) / 2;
    return recipe->learning_rate;
}
