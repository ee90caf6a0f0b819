#include "train/loss_scale.h"

#include "checkpoint/checkpoint.h"

#include <math.h>

// The first scale makes the prediction's gradient about this many times its error, whatever the images' size.
// That leaves 2^8 up to fp16's largest value, and 2^22 down to its smallest normal one.
static const double FIRST_GAIN = 256;

static Tensor state_tensor(Graph *g) {
    return graph_aux_state(g, CHECKPOINT_LOSS_SCALE, DTYPE_F32, 1, LOSS_SCALE_STATE_COUNT);
}

Tensor loss_scale_factor(Graph *pass) {
    return graph_type(pass) == DTYPE_F16 ? tensor_cols(state_tensor(pass), LOSS_SCALE_VALUE, 1) : NO_TENSOR;
}

Tensor loss_scale_whole_norm(Graph *update, Tensor norms) {
    bool is_scaled = graph_type(update) == DTYPE_F16;
    Tensor norm = graph_tensor(update, DTYPE_F32, 1, is_scaled ? 2 : 1);
    if (is_scaled)
        graph_add_op(update, &(Op){OP_ZERO, .out = {norm}});
    graph_add_op(update, &(Op){OP_GRADIENT_NORM, .in = {norms}, .out = {tensor_cols(norm, 0, 1)}});
    if (is_scaled)
        graph_add_op(update, &(Op){OP_LOSS_SCALE, .out = {norm, state_tensor(update)}});
    return norm;
}

// NULL if the loss is not scaled.
static const AuxState *find_state(Runtime *runtime) {
    return runtime_precision(runtime) == DTYPE_F16
               ? parameters_add_aux(runtime_parameters(runtime), CHECKPOINT_LOSS_SCALE, DTYPE_F32, 1,
                                    LOSS_SCALE_STATE_COUNT)
               : NULL;
}

static bool write_scale(Runtime *runtime, double scale, Error *error) {
    const AuxState *state = find_state(runtime);
    float values[LOSS_SCALE_STATE_COUNT] = {[LOSS_SCALE_VALUE] = (float)fmin(scale, LOSS_SCALE_MOST)};
    return !state || runtime_write_aux(runtime, state, 0, LOSS_SCALE_STATE_COUNT, values, error);
}

bool loss_scale_start(Runtime *runtime, int64_t squares, Error *error) {
    // A power of two changes no bit of a gradient that stays in range.
    return write_scale(runtime, exp2(floor(log2(FIRST_GAIN * (double)squares / 2))), error);
}

bool loss_scale_read(Runtime *runtime, float *scale, Error *error) {
    const AuxState *state = find_state(runtime);
    *scale = 1;
    return !state || runtime_read_aux(runtime, state, LOSS_SCALE_VALUE, 1, scale, error);
}

bool loss_scale_after_overflow(Runtime *runtime, int tries, bool loss_is_finite, bool *try_again,
                               Error *error) {
    float scale;
    if (!loss_scale_read(runtime, &scale, error))
        return false;
    *try_again = loss_is_finite && scale > LOSS_SCALE_LEAST;
    // Undo this step's halvings, or one bad sample in each epoch would shrink the scale to nothing.
    return *try_again || write_scale(runtime, ldexp(scale, tries), error);
}
