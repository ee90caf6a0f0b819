#include "engine/plan/op_costs.h"

#include "base/memory.h"

// Outside a full fine-tune, only adapters have parameters. A frozen adapter's weights are another
// component's.
static bool is_adapters(const Graph *g, const Buffer *buffer) {
    return buffer->kind == BUFFER_WEIGHT
               ? strcmp(g->store->weights[buffer->weight].component, g->component) != 0
               : buffer->kind == BUFFER_STATE && !g->trains_weights;
}

static OpCost node_cost(const Graph *g, const DeviceInfo *device, const Node *node) {
    OpCall call = graph_describe_call(g, &node->op);
    bool touches_adapter = false;
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        touches_adapter |= is_adapters(g, &g->buffers[op_operand(&node->op, i).buffer]);
    OpCost cost = {.workspace_bytes = op_workspace_bytes(device, &call)};
    // Every rank counts only the ops that rank 0 runs, so that all ranks make the same plan.
    if (node->owner > 0)
        return cost;
    cost.work = op_work(device, &call);
    cost.launches = op_launches(device, &call);
    if (call.kind == OP_GEMM && touches_adapter && !op_has_term(&call)) {
        cost.work.adapter_bytes += cost.work.product_bytes;
        cost.work.product_bytes = 0;
    }
    return cost;
}

OpCosts op_costs_create(const Graph *g, const DeviceInfo *device, const PersistentList *persistent) {
    int nodes = g->node_count + g->variant_count;
    OpCosts costs = {g, device, NEW(int, g->buffer_count), NEW(OpCost, nodes)};
    for (int i = 0; i < g->buffer_count; i++)
        costs.persistent_of[i] = persistent_of_buffer(persistent, &g->buffers[i]);
    for (int n = 0; n < nodes; n++)
        costs.nodes[n] = node_cost(g, device, &g->nodes[n]);
    return costs;
}

void op_costs_release(OpCosts *costs) {
    free(costs->persistent_of);
    free(costs->nodes);
}
