#include "engine/graph/gradient_map.h"

#include "base/memory.h"
#include "engine/graph/graph_internal.h"
#include "engine/graph/layers.h"

typedef struct {
    Tensor of; // a rectangle of the forward buffer
    Tensor at; // its gradient
} Piece;

typedef struct {
    Piece *pieces; // disjoint
    int count;
    Tensor storage; // where new pieces go: a buffer of the forward one's shape, made on demand
} Pieces;

struct GradientMap {
    Graph *g;
    Pieces *of_buffer;
    int count;
};

GradientMap *gradient_map_create(Graph *g) {
    GradientMap *map = NEW(GradientMap, 1);
    *map = (GradientMap){g, NEW(Pieces, g->buffer_count), g->buffer_count};
    return map;
}

void gradient_map_destroy(GradientMap *map) {
    for (int i = 0; i < map->count; i++)
        free(map->of_buffer[i].pieces);
    free(map->of_buffer);
    free(map);
}

static int64_t shared_elements(Tensor a, Tensor b) {
    int64_t rows = min_i64(a.row + a.rows, b.row + b.rows) - max_i64(a.row, b.row);
    int64_t cols = min_i64(a.col + a.cols, b.col + b.cols) - max_i64(a.col, b.col);
    return rows > 0 && cols > 0 ? rows * cols : 0;
}

// Where t's gradient would be, if the piece extended over all of t.
static Tensor locate(const Piece *piece, Tensor t) {
    return (Tensor){piece->at.buffer, piece->at.row + t.row - piece->of.row,
                    piece->at.col + t.col - piece->of.col, t.rows, t.cols};
}

static Tensor same_place_in(Tensor whole, Tensor t) {
    t.buffer = whole.buffer;
    return t;
}

static Tensor new_like(Graph *g, int buffer) {
    Buffer like = g->buffers[buffer];
    return graph_tensor(g, like.type, like.rows, like.cols);
}

// Replaces a buffer's pieces by one, which is zero where there was none.
static Tensor gather_pieces(GradientMap *map, int buffer) {
    Pieces *list = &map->of_buffer[buffer];
    Tensor whole = new_like(map->g, buffer);
    graph_add_op(map->g, &(Op){OP_ZERO, .out = {whole}});
    for (int i = 0; i < list->count; i++)
        graph_copy(map->g, list->pieces[i].at, same_place_in(whole, list->pieces[i].of));
    list->pieces[0] = (Piece){{buffer, 0, 0, whole.rows, whole.cols}, whole};
    list->count = 1;
    return whole;
}

Tensor gradient_find(GradientMap *map, Tensor t) {
    const Pieces *list = &map->of_buffer[t.buffer];
    Tensor found = NO_TENSOR;
    int64_t covered = 0;
    for (int i = 0; i < list->count; i++) {
        int64_t shared = shared_elements(list->pieces[i].of, t);
        if (!shared)
            continue;
        Tensor at = locate(&list->pieces[i], t);
        if (!found.buffer)
            found = at;
        if (at.buffer == found.buffer && at.row == found.row && at.col == found.col)
            covered += shared;
    }
    if (!found.buffer || covered == t.rows * t.cols)
        return found;
    return same_place_in(gather_pieces(map, t.buffer), t);
}

static Tensor parameter_gradient(Graph *g, Tensor t) {
    Buffer buffer = g->buffers[t.buffer];
    buffer.state = STATE_GRADIENT;
    buffer.type = graph_parameters(g)->types[STATE_GRADIENT];
    parameters_use_state(graph_parameters(g), buffer.state, buffer.type);
    return same_place_in(graph_add_buffer(g, buffer), t);
}

Tensor gradient_target(GradientMap *map, Tensor t, bool *accumulate) {
    *accumulate = true;
    if (map->g->buffers[t.buffer].kind == BUFFER_STATE)
        return parameter_gradient(map->g, t);
    Tensor at = gradient_find(map, t);
    if (at.buffer)
        return at;

    *accumulate = false;
    Pieces *list = &map->of_buffer[t.buffer];
    if (!list->storage.buffer)
        list->storage = new_like(map->g, t.buffer);
    at = same_place_in(list->storage, t);
    APPEND(list->pieces, list->count, (Piece){t, at});
    return at;
}

void gradient_hand_over(GradientMap *map, Tensor t, Tensor gradient) {
    Graph *g = map->g;
    if (g->buffers[t.buffer].kind != BUFFER_STATE && tensor_type(g, t) == tensor_type(g, gradient) &&
        !gradient_find(map, t).buffer) {
        Pieces *list = &map->of_buffer[t.buffer];
        APPEND(list->pieces, list->count, (Piece){t, gradient});
        return;
    }
    bool accumulate;
    Tensor at = gradient_target(map, t, &accumulate);
    graph_gated_add(g, accumulate ? at : NO_TENSOR, gradient, NO_TENSOR, at);
}
