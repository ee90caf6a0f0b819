#include "engine/graph/graph_updates.h"

#include "base/memory.h"
#include "engine/graph/graph_data.h"

void graph_set_owner(Graph *g, int rank) {
    g->current_owner = rank;
}

// For each parameter. One that gets no gradient waits for the graph's last node.
static int *last_needs(Graph *g) {
    const Parameters *p = graph_parameters(g);
    int *last = NEW(int, p->count);
    for (int i = 0; i < p->count; i++)
        last[i] = g->node_count - 1;
    for (int n = 0; n < g->node_count; n++) {
        for (int i = 0; g->nodes[n].backward && i < OP_MAX_OPERANDS; i++) {
            const Buffer *buffer = &g->buffers[op_operand(&g->nodes[n].op, i).buffer];
            if (buffer->kind == BUFFER_STATE && buffer->state != STATE_SIDE)
                last[parameters_at(p, buffer->first_element)] = n;
        }
    }
    return last;
}

void graph_after_gradients(Graph *g, ParameterHook add_ops, void *context) {
    int *last = last_needs(g), count = g->node_count;
    Node *nodes = g->nodes;
    g->nodes = NULL;
    g->node_count = 0;
    for (int n = 0; n < count; n++) {
        APPEND(g->nodes, g->node_count, nodes[n]);
        g->current_block = nodes[n].block;
        for (int i = 0; nodes[n].backward && i < graph_parameters(g)->count; i++)
            if (last[i] == n)
                add_ops(context, i);
    }
    g->current_block = 0;
    free(nodes);
    free(last);
}
