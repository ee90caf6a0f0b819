#include "engine/schedule.h"

#include "base/memory.h"
#include "engine/graph_data.h"

enum { UNSEEN = -1, SHARED = 0 };

typedef struct {
    const Graph *g;
    int *owner;    // for each buffer: the only block whose forward pass touches it, else SHARED or UNSEEN
    bool *written; // for each buffer, in its present life
    ScheduledNode *order;
    int count;
} Scheduler;

static void find_owners(Scheduler *s) {
    const Graph *g = s->g;
    for (int i = 0; i < g->buffer_count; i++)
        s->owner[i] = i && g->buffers[i].kind == BUFFER_SCRATCH ? UNSEEN : SHARED;
    for (int n = 0; n < g->node_count && !g->nodes[n].backward; n++) {
        for (int i = 0; i < OP_MAX_OPERANDS; i++) {
            int *owner = &s->owner[op_operand(&g->nodes[n].op, i).buffer];
            *owner = *owner == UNSEEN || *owner == g->nodes[n].block ? g->nodes[n].block : SHARED;
        }
    }
}

static void run_node(Scheduler *s, int node, bool recomputed) {
    ScheduledNode next = {node, recomputed, 0};
    for (int i = 0; i < OP_MAX_OUTPUTS; i++) {
        int buffer = s->g->nodes[node].op.out[i].buffer;
        if (buffer && !s->written[buffer])
            next.fresh_outputs |= 1u << i;
        s->written[buffer] = true;
    }
    APPEND(s->order, s->count, next);
}

static bool writes_any(const Op *op, const bool *buffers) {
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        if (buffers[op->out[i].buffer])
            return true;
    return false;
}

// Runs again those forward nodes of the block that lead to something that its backward pass reads.
static void recompute_block(Scheduler *s, int block) {
    const Graph *g = s->g;
    bool *needed = NEW(bool, g->buffer_count);
    for (int n = g->node_count - 1; n >= 0; n--) {
        const Node *node = &g->nodes[n];
        if (node->block != block || !(node->backward || writes_any(&node->op, needed)))
            continue;
        for (int i = 0; i < OP_MAX_OPERANDS; i++) {
            int buffer = op_operand(&node->op, i).buffer;
            if (s->owner[buffer] == block) {
                needed[buffer] = true;
                s->written[buffer] = false;
            }
        }
    }
    for (int n = 0; !g->nodes[n].backward; n++)
        if (g->nodes[n].block == block && writes_any(&g->nodes[n].op, needed))
            run_node(s, n, true);
    free(needed);
}

ScheduledNode *schedule_graph(const Graph *g, int recomputed_blocks, int *count) {
    Scheduler s = {g, NEW(int, g->buffer_count), NEW(bool, g->buffer_count), NULL, 0};
    find_owners(&s);
    int last_recomputed = 0;
    for (int n = 0; n < g->node_count; n++) {
        int block = g->nodes[n].block;
        if (g->nodes[n].backward && block && block <= recomputed_blocks && block != last_recomputed) {
            recompute_block(&s, block);
            last_recomputed = block;
        }
        run_node(&s, n, false);
    }
    free(s.owner);
    free(s.written);
    *count = s.count;
    return s.order;
}
