#include "engine/plan/schedule.h"

#include "base/memory.h"
#include "engine/graph/graph_internal.h"

// Only an activation that is local to one block can be recomputed. NOT_LOCAL equals the block number of ops
// outside the blocks, so what they touch is never local.
enum { UNSEEN = -1, NOT_LOCAL = 0 };

// What the forward pass does with a buffer.
typedef struct {
    int block;             // the only block that touches it, else NOT_LOCAL or UNSEEN
    int last_block;        // the last block that touches it
    KeepPolicy kept_up_to; // the last policy that keeps it; later ones recompute it
    bool written;          // if false, the next write begins a live range
    bool recompute;        // it must be recomputed for its block's backward pass
} BufferUse;

typedef struct {
    const Graph *g;
    int level;
    BufferUse *uses;
    Schedule result;
} Scheduler;

int level_for_policy(const Graph *g, KeepPolicy policy) {
    return g->has_backward ? (int)policy * g->block_count : 0;
}

// Every block is at policy level / blocks, and the first level % blocks of them are one further.
static KeepPolicy policy_of(const Scheduler *s, int block) {
    if (!block)
        return KEEP_ALL;
    return (KeepPolicy)(s->level / s->g->block_count + (block <= s->level % s->g->block_count));
}

static void find_uses(Scheduler *s) {
    const Graph *g = s->g;
    for (int i = 0; i < g->buffer_count; i++)
        s->uses[i].block = i && g->buffers[i].kind == BUFFER_ACTIVATION ? UNSEEN : NOT_LOCAL;
    for (const Node *node = g->nodes; node < g->nodes + g->node_count && !node->backward; node++) {
        // A LoRA's down projection is a few columns wide, and recomputing it would read all of its input.
        KeepPolicy kept_up_to = node->op.kind == OP_ATTENTION || node->op.kind == OP_LORA_DOWN
                                    ? KEEP_ATTENTION
                                : op_multiplies(node->op.kind) ? KEEP_PRODUCTS
                                                               : KEEP_ALL;
        for (int i = 0; i < OP_MAX_OPERANDS; i++) {
            BufferUse *use = &s->uses[op_operand(&node->op, i).buffer];
            use->block = use->block == UNSEEN || use->block == node->block ? node->block : NOT_LOCAL;
            use->last_block = node->block;
            if (i >= OP_MAX_INPUTS && kept_up_to > use->kept_up_to)
                use->kept_up_to = kept_up_to;
        }
    }
    // An activation that crosses a block's boundary is the input of the last block that touches it.
    for (int i = 1; i < g->buffer_count; i++)
        s->result.is_offloaded[i] = g->buffers[i].kind == BUFFER_ACTIVATION &&
                                    s->uses[i].block == NOT_LOCAL &&
                                    policy_of(s, s->uses[i].last_block) == OFFLOAD_INPUT;
}

// Returns the node or the variant that runs in its place. A fused one takes the previous node off the
// schedule.
static int choose_variant(Scheduler *s, int n, bool recomputed) {
    const Node *node = &s->g->nodes[n];
    if (node->uncopied && policy_of(s, node->block) == KEEP_ALL)
        return node->uncopied;
    const ScheduledNode *last = node->fused ? &s->result.order[s->result.count - 1] : NULL;
    if (!last || last->node != n - 1 || last->recomputed != recomputed)
        return n;
    s->uses[node[-1].op.out[0].buffer].written = !last->defines;
    s->result.count--;
    return node->fused;
}

static void schedule_node(Scheduler *s, int node, bool recomputed) {
    node = choose_variant(s, node, recomputed);
    if (node == DROPPED)
        return;
    ScheduledNode next = {node, recomputed, 0};
    for (int i = 0; i < OP_MAX_OUTPUTS; i++) {
        int buffer = s->g->nodes[node].op.out[i].buffer;
        if (buffer && !s->uses[buffer].written)
            next.defines |= 1u << i;
        s->uses[buffer].written = true;
    }
    s->result.order[s->result.count++] = next;
}

static bool writes_marked_buffer(const Scheduler *s, const Op *op) {
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        if (s->uses[op->out[i].buffer].recompute)
            return true;
    return false;
}

// Marks each operand of the node that is local to its block, and that the block's policy does not keep.
static void mark_for_recompute(Scheduler *s, const Node *node) {
    for (int i = 0; i < OP_MAX_OPERANDS; i++) {
        BufferUse *use = &s->uses[op_operand(&node->op, i).buffer];
        if (use->block == node->block && use->kept_up_to < policy_of(s, node->block)) {
            use->recompute = true;
            use->written = false; // the recomputed value gets a live range of its own
        }
    }
}

// Schedules again each forward node of a block that leads to something that its backward pass reads. A
// block's forward nodes are contiguous, and so are its backward ones.
static void recompute_block(Scheduler *s, int first_forward, int first_backward) {
    const Node *nodes = s->g->nodes;
    int block = nodes[first_backward].block, end = first_forward;
    while (nodes[end].block == block && !nodes[end].backward)
        end++;
    for (int n = first_backward; n < s->g->node_count && nodes[n].block == block; n++)
        mark_for_recompute(s, &nodes[n]);
    for (int n = end - 1; n >= first_forward; n--)
        if (writes_marked_buffer(s, &nodes[n].op))
            mark_for_recompute(s, &nodes[n]);
    for (int n = first_forward; n < end; n++)
        if (writes_marked_buffer(s, &nodes[n].op))
            schedule_node(s, n, true);
}

Schedule schedule_create(const Graph *g, int level) {
    Scheduler s = {g, level, NEW(BufferUse, g->buffer_count),
                   .result = {NEW(ScheduledNode, 2 * (int64_t)g->node_count), 0, NEW(bool, g->buffer_count)}};
    AUTO_FREE int *first_forward = NEW(int, g->block_count + 1);
    find_uses(&s);
    for (int n = 0; n < g->node_count; n++) {
        const Node *node = &g->nodes[n];
        bool begins = !n || node->block != node[-1].block || node->backward != node[-1].backward;
        if (begins && !node->backward)
            first_forward[node->block] = n;
        else if (begins && policy_of(&s, node->block) != KEEP_ALL)
            recompute_block(&s, first_forward[node->block], n);
        schedule_node(&s, n, false);
    }
    free(s.uses);
    return s.result;
}

void schedule_release(Schedule *schedule) {
    free(schedule->order);
    free(schedule->is_offloaded);
}
