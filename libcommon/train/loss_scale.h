// Dynamic loss scaling, which keeps fp16 gradients clear of underflow. The scale lives on the device, among
// the auxiliary states, so a step does not wait for it and a checkpoint keeps it. Other precisions have none.
#pragma once

#include "engine/runtime.h"

// What multiplies the loss in a pass, or NO_TENSOR.
Tensor loss_scale_factor(Graph *pass);

// For the update's graph: the optimizers' `norm` operand, [1, 1] or [1, 2], from the scaled norms of the
// gradient's parts. It also raises or lowers the scale.
Tensor loss_scale_whole_norm(Graph *update, Tensor norms);

// Sets the first scale, for a loss that is the mean of about this many squares.
bool loss_scale_start(Runtime *runtime, int64_t squares, Error *error);

// What the next pass multiplies the gradient by.
bool loss_scale_read(Runtime *runtime, float *scale, Error *error);

// After the step's try number `tries`, from 1, gave a gradient that is not finite. Sets `try_again` if the
// scale may be the cause. Otherwise the scale goes back to what it was before the step.
bool loss_scale_after_overflow(Runtime *runtime, int tries, bool loss_is_finite, bool *try_again,
                               Error *error);
