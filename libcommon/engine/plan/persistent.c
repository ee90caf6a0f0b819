#include "engine/plan/persistent.h"

#include "base/memory.h"

static PersistentTensor *add(PersistentList *list, StateKind state, DType type, int64_t first, int64_t count,
                             bool can_evict) {
    int64_t size = dtype_bytes(type);
    APPEND(list->items, list->count,
           (PersistentTensor){count * size, type, state, first * size, EVERY_RANK, can_evict, HOME_SPILL,
                              .offset = NO_OFFSET});
    return &list->items[list->count - 1];
}

// Vectors and quantization scales are too small to be worth streaming. A trained weight takes no room here,
// because its values live in the states.
static void list_weights(PersistentList *list, const WeightStore *store) {
    for (int handle = 0; handle < store->count; handle++) {
        const Weight *w = &store->weights[handle];
        bool is_large = w->form == FORM_VALUES ? w->layout != LAYOUT_VECTOR : w->form == FORM_QUANTIZED;
        int64_t count = w->is_trained ? 0 : weight_elements(w);
        add(list, STATE_FROZEN, w->type, 0, count, is_large && !w->is_trained)->offload_home =
            w->is_slow_to_read ? HOME_SPILL : HOME_FILES;
    }
}

// Of the auxiliary states, only the 8-bit moments, which their type identifies, are large enough to evict.
static void list_states(PersistentList *list, const Parameters *p) {
    for (StateKind state = 0; state < STATE_AUX; state++) {
        list->first_of[state] = list->count;
        for (const ParameterSpan *span = p->spans; p->used[state] && span != p->spans + p->count; span++)
            add(list, state, p->types[state], span->first_element, span->elements, !span->is_vector)->home =
                state == STATE_GRADIENT && p->gradient_is_transient ? HOME_NONE : HOME_DEVICE;
    }
    list->first_of[STATE_AUX] = list->count;
    for (const AuxState *aux = p->aux; aux != p->aux + p->aux_count; aux++)
        add(list, STATE_AUX, aux->type, aux->first_element, aux->rows * aux->cols, aux->type == DTYPE_U8);
    list->first_of[STATE_COUNT] = list->count;
}

// Sets is_used_often for the tensors that the graph uses, unless it runs rarely. Also forbids evicting
// any part of a state in which one buffer spans several parameters, since that needs it contiguous.
static void scan_buffers(PersistentList *list, const Graph *g, bool *is_used_often) {
    for (const Buffer *buffer = g->buffers; buffer < g->buffers + g->buffer_count; buffer++) {
        int index = persistent_of_buffer(list, buffer);
        if (index == NOT_PERSISTENT)
            continue;
        is_used_often[index] |= !g->runs_rarely;
        if (buffer_bytes(buffer) > list->items[index].bytes && buffer->kind == BUFFER_STATE)
            for (int i = list->first_of[buffer->state]; i < list->first_of[buffer->state + 1]; i++)
                list->items[i].can_evict = false;
    }
}

// What one rank's ops write is sharded to that rank. The working copy starts replicated, since all read it.
static void find_owners(PersistentList *list, const Graph *g) {
    for (const Node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        for (int i = 0; node->owner != EVERY_RANK && i < OP_MAX_OUTPUTS; i++) {
            int index = persistent_of_buffer(list, &g->buffers[node->op.out[i].buffer]);
            if (index != NOT_PERSISTENT) {
                list->items[index].owner = node->owner;
                list->items[index].is_sharded = list->items[index].state != STATE_WORKING;
            }
        }
    }
}

PersistentList persistent_list(const PlanRequest *request) {
    PersistentList list = {0};
    list_weights(&list, request->store);
    list_states(&list, request->store->parameters);
    AUTO_FREE bool *is_used_often = NEW(bool, list.count);
    for (int n = 0; n < request->graph_count; n++) {
        scan_buffers(&list, request->graphs[n], is_used_often);
        find_owners(&list, request->graphs[n]);
    }
    for (int i = 0; i < list.count; i++) {
        PersistentTensor *tensor = &list.items[i];
        bool is_frozen_matrix = tensor->can_evict && tensor->state == STATE_FROZEN;
        tensor->is_rare = is_frozen_matrix && !is_used_often[i];
        if (tensor->is_rare || (is_frozen_matrix && request->stream_all))
            tensor->home = tensor->offload_home;
        tensor->can_evict &= tensor->home == HOME_DEVICE;
    }
    return list;
}

int persistent_find(const PersistentList *list, StateKind state, int64_t byte) {
    int found = list->first_of[state];
    for (int past = list->first_of[state + 1]; past - found > 1;) {
        int middle = (found + past) / 2;
        if (list->items[middle].first_byte <= byte)
            found = middle;
        else
            past = middle;
    }
    return found;
}

int persistent_of_buffer(const PersistentList *list, const Buffer *buffer) {
    if (buffer->kind == BUFFER_STATE)
        return persistent_find(list, buffer->state, buffer->first_element * dtype_bytes(buffer->type));
    return buffer->kind == BUFFER_WEIGHT ? buffer->weight : NOT_PERSISTENT;
}
