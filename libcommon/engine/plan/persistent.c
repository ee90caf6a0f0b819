#include "engine/plan/persistent.h"

#include "base/memory.h"

static void add(Holdings *h, StateKind state, DType type, int64_t first, int64_t count, bool is_movable) {
    int64_t size = dtype_bytes(type);
    APPEND(h->items, h->count,
           (Holding){count * size, type, state, first * size, EVERY_RANK, is_movable, .offset = NOT_HERE});
}

// Vectors, and the scales that go with codes, are too small to be worth a copy.
static void list_weights(Holdings *h, const WeightStore *store) {
    for (int w = 0; w < weights_count(store); w++) {
        const Weight *weight = weights_get(store, w);
        bool is_large =
            weight->view == VIEW_VALUES ? weight->layout != LAYOUT_VECTOR : weight->view == VIEW_QUANTIZED;
        add(h, STATE_FROZEN, weight->type, 0, 0, is_large && !weight->is_trained);
        h->items[w].bytes = weight->is_trained ? 0 : weight_bytes(weight);
    }
}

// Of the side states, only the 8-bit moments are large.
static void list_states(Holdings *h, const Parameters *p) {
    for (StateKind state = 0; state < STATE_AUX; state++) {
        h->first_of[state] = h->count;
        for (int i = 0; p->used[state] && i < p->count; i++) {
            add(h, state, p->types[state], p->spans[i].first_element, p->spans[i].elements,
                !p->spans[i].is_vector);
            if (state == STATE_GRADIENT && p->gradient_is_transient)
                h->items[h->count - 1].home = HOME_NONE;
        }
    }
    h->first_of[STATE_AUX] = h->count;
    for (const AuxState *side = p->sides; side != p->sides + p->side_count; side++)
        add(h, STATE_AUX, side->type, side->first_element, side->rows * side->cols, side->type == DTYPE_U8);
    h->first_of[STATE_COUNT] = h->count;
}

// A buffer that runs over several parameters needs its whole state in one piece.
static void note_buffers(Holdings *h, const Graph *g, bool *often_read) {
    for (const Buffer *buffer = g->buffers; buffer < g->buffers + g->buffer_count; buffer++) {
        int number = holdings_of_buffer(h, buffer);
        if (number == NO_HOLDING)
            continue;
        often_read[number] = often_read[number] || !g->seldom;
        if (buffer_bytes(buffer) > h->items[number].bytes && buffer->kind == BUFFER_STATE)
            for (int i = h->first_of[buffer->state]; i < h->first_of[buffer->state + 1]; i++)
                h->items[i].is_movable = false;
    }
}

// Every rank reads the working copy, so that alone starts as a copy on each.
static void note_owners(Holdings *h, const Graph *g) {
    for (const Node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        for (int i = 0; node->owner != EVERY_RANK && i < OP_MAX_OUTPUTS; i++) {
            int number = holdings_of_buffer(h, &g->buffers[node->op.out[i].buffer]);
            if (number != NO_HOLDING) {
                h->items[number].owner = node->owner;
                h->items[number].is_sharded = h->items[number].state != STATE_WORKING;
            }
        }
    }
}

Holdings holdings_list(const WeightStore *store, Graph *const *graphs, int graph_count, bool stream_all) {
    Holdings h = {0};
    list_weights(&h, store);
    list_states(&h, weights_const_parameters(store));
    bool *often_read = NEW(bool, h.count);
    for (int n = 0; n < graph_count; n++) {
        note_buffers(&h, graphs[n], often_read);
        note_owners(&h, graphs[n]);
    }
    for (int i = 0; i < h.count; i++) {
        Holding *holding = &h.items[i];
        if (holding->is_movable && holding->state == STATE_FROZEN && (stream_all || !often_read[i]))
            holding->home = holdings_other_home(&h, store, i);
        holding->is_movable = holding->is_movable && holding->home == HOME_DEVICE;
    }
    free(often_read);
    return h;
}

void holdings_release(Holdings *h) {
    free(h->items);
    *h = (Holdings){0};
}

int holdings_find(const Holdings *h, StateKind state, int64_t byte) {
    int found = h->first_of[state];
    for (int past = h->first_of[state + 1]; past - found > 1;) {
        int middle = (found + past) / 2;
        *(h->items[middle].first_byte <= byte ? &found : &past) = middle;
    }
    return found;
}

int holdings_of_buffer(const Holdings *h, const Buffer *buffer) {
    if (buffer->kind == BUFFER_STATE)
        return holdings_find(h, buffer->state, buffer->first_element * dtype_bytes(buffer->type));
    return buffer->kind == BUFFER_WEIGHT ? buffer->weight : NO_HOLDING;
}

Home holdings_other_home(const Holdings *h, const WeightStore *store, int number) {
    return h->items[number].state == STATE_FROZEN && !weights_get(store, number)->is_slow_to_read
               ? HOME_FILES
               : HOME_SPILL;
}
