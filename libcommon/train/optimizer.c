#include "train/optimizer.h"

#include "base/memory.h"

#include <math.h>

Graph *optimizer_build(Runtime *runtime) {
    Graph *g = runtime_graph(runtime, "optimizer");
    StateKind master = runtime_parameters(runtime)->master;
    Tensor gradient = graph_state(g, STATE_GRADIENT, DTYPE_F32), norm = graph_tensor(g, DTYPE_F32, 1, 1);
    graph_add_op(g, &(Op){OP_GRADIENT_NORM, .in = {gradient}, .out = {norm}});
    graph_output(g, "norm", norm);
    Op update = {OP_ADAMW, .in = {graph_input(g, "settings", DTYPE_F32, 1, ADAMW_SETTING_COUNT), norm}};
    update.out[0] = graph_state(g, master, DTYPE_F32);
    update.out[1] = gradient;
    update.out[2] = graph_state(g, STATE_MOMENT1, DTYPE_F32);
    update.out[3] = graph_state(g, STATE_MOMENT2, DTYPE_F32);
    update.out[4] = master == STATE_WORKING ? NO_TENSOR : graph_state(g, STATE_WORKING, graph_type(g));
    graph_add_op(g, &update);
    return g;
}

bool optimizer_step(Runtime *runtime, const Graph *g, const Recipe *recipe, int64_t update,
                    double learning_rate, float *gradient_norm, Error *error) {
    float settings[ADAMW_SETTING_COUNT] = {
        [ADAMW_LEARNING_RATE] = (float)learning_rate,
        [ADAMW_ONE_MINUS_BETA1] = (float)(1 - recipe->beta1),
        [ADAMW_ONE_MINUS_BETA2] = (float)(1 - recipe->beta2),
        [ADAMW_EPSILON] = (float)recipe->epsilon,
        [ADAMW_WEIGHT_DECAY] = (float)recipe->weight_decay,
        [ADAMW_CORRECTION1] = (float)(1 - pow(recipe->beta1, (double)update)),
        [ADAMW_CORRECTION2] = (float)(1 - pow(recipe->beta2, (double)update)),
        [ADAMW_MAX_NORM] = (float)recipe->max_grad_norm,
    };
    return runtime_write(runtime, g, "settings", settings, DTYPE_F32, error) &&
           runtime_run(runtime, g, error) &&
           runtime_read(runtime, g, "norm", gradient_norm, DTYPE_F32, error);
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
