#include "engine/graph/gradient_map.h"

#include "base/memory.h"
#include "engine/graph/graph_internal.h"
#include "engine/graph/layers.h"

typedef struct {
    Tensor forward; // a rectangle of the forward buffer
    Tensor gradient;
} Slice;

typedef struct BufferGradient {
    Slice *slices; // disjoint
    int count;
    Tensor whole; // where new slices go: a buffer of the forward one's shape, made on demand
} BufferGradient;

GradientMap gradient_map_create(Graph *g) {
    return (GradientMap){g, NEW(BufferGradient, g->buffer_count), g->buffer_count};
}

void gradient_map_destroy(GradientMap *map) {
    for (int i = 0; i < map->count; i++)
        free(map->of_buffer[i].slices);
    free(map->of_buffer);
}

// The rectangle with t's position and shape, in the buffer of `whole`.
static Tensor same_place_in(Tensor whole, Tensor t) {
    t.buffer = whole.buffer;
    return t;
}

static Tensor new_like(Graph *g, int buffer) {
    Buffer like = g->buffers[buffer];
    return graph_tensor(g, like.type, like.rows, like.cols);
}

// Copies the slices of a buffer's gradient into one new buffer, which replaces them. Gaps between them are
// zero.
static Tensor gather_slices(GradientMap *map, int buffer) {
    BufferGradient *list = &map->of_buffer[buffer];
    Tensor whole = new_like(map->g, buffer);
    graph_add_op(map->g, &(Op){OP_ZERO, .out = {whole}});
    for (int i = 0; i < list->count; i++)
        graph_copy(map->g, list->slices[i].gradient, same_place_in(whole, list->slices[i].forward));
    list->slices[0] = (Slice){{buffer, 0, 0, whole.rows, whole.cols}, whole};
    list->count = 1;
    return whole;
}

bool gradient_exists(const GradientMap *map, Tensor t) {
    const BufferGradient *list = &map->of_buffer[t.buffer];
    for (int i = 0; i < list->count; i++)
        if (tensor_overlap(list->slices[i].forward, t))
            return true;
    return map->g->buffers[t.buffer].kind == BUFFER_STATE;
}

Tensor gradient_find(GradientMap *map, Tensor t) {
    const BufferGradient *list = &map->of_buffer[t.buffer];
    Tensor found = NO_TENSOR;
    int64_t covered = 0;
    for (int i = 0; i < list->count; i++) {
        Slice slice = list->slices[i];
        int64_t shared = tensor_overlap(slice.forward, t);
        if (!shared)
            continue;
        // Where t's gradient would be, if this slice extended over all of t.
        Tensor at = {slice.gradient.buffer, slice.gradient.row + t.row - slice.forward.row,
                     slice.gradient.col + t.col - slice.forward.col, t.rows, t.cols};
        if (!found.buffer)
            found = at;
        if (at.buffer == found.buffer && at.row == found.row && at.col == found.col)
            covered += shared;
    }
    // No copy is needed if the slices that cover t already form one rectangle of one buffer.
    if (!found.buffer || covered == t.rows * t.cols)
        return found;
    return same_place_in(gather_slices(map, t.buffer), t);
}

static Tensor parameter_gradient(Graph *g, Tensor t) {
    Buffer buffer = g->buffers[t.buffer];
    buffer.state = STATE_GRADIENT;
    buffer.type = graph_parameters(g)->types[STATE_GRADIENT];
    graph_parameters(g)->used[STATE_GRADIENT] = true;
    return same_place_in(graph_add_buffer(g, buffer), t);
}

Tensor gradient_target(GradientMap *map, Tensor t, bool *accumulate) {
    // A parameter's gradient is summed over the passes of a step, so it is always added to.
    *accumulate = true;
    if (map->g->buffers[t.buffer].kind == BUFFER_STATE)
        return parameter_gradient(map->g, t);
    Tensor at = gradient_find(map, t);
    if (at.buffer)
        return at;

    *accumulate = false;
    BufferGradient *list = &map->of_buffer[t.buffer];
    if (!list->whole.buffer)
        list->whole = new_like(map->g, t.buffer);
    at = same_place_in(list->whole, t);
    APPEND(list->slices, list->count, (Slice){t, at});
    return at;
}

void gradient_add(GradientMap *map, Tensor t, Tensor gradient, Tensor gate) {
    bool accumulate;
    Tensor at = gradient_target(map, t, &accumulate);
    graph_gated_add(map->g, accumulate ? at : NO_TENSOR, gradient, gate, at);
}

void gradient_add_or_alias(GradientMap *map, Tensor t, Tensor gradient) {
    Graph *g = map->g;
    BufferGradient *list = &map->of_buffer[t.buffer];
    if (tensor_type(g, t) == tensor_type(g, gradient) && !gradient_exists(map, t))
        APPEND(list->slices, list->count, (Slice){t, gradient});
    else
        gradient_add(map, t, gradient, NO_TENSOR);
}
