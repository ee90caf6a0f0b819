#include "engine/plan/op_costs.h"

#include "base/memory.h"

static OpCost node_cost(const Graph *g, const DeviceInfo *device, const Node *node) {
    OpCall call = graph_describe_call(g, &node->op);
    bool touches_state = false;
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        touches_state |= g->buffers[op_operand(&node->op, i).buffer].kind == BUFFER_STATE;
    Cost cost = {op_flops(&call), .launches = op_launches(device, &call)};
    if (!op_multiplies(call.kind))
        cost.elementwise_bytes = op_bytes(&call);
    else if (touches_state && !g->trains_weights) // then only adapters have parameters
        cost.adapter_bytes = op_bytes(&call);
    else
        cost.product_bytes = op_bytes(&call);
    // Every rank counts only the ops that rank 0 runs, so that all ranks make the same plan.
    return (OpCost){node->owner > 0 ? (Cost){0} : cost, op_workspace_bytes(device, &call)};
}

OpCosts op_costs_create(const Graph *g, const DeviceInfo *device, const PersistentList *persistent) {
    OpCosts costs = {g, device, NEW(int, g->buffer_count), NEW(OpCost, g->node_count)};
    for (int i = 0; i < g->buffer_count; i++)
        costs.persistent_of[i] = persistent_of_buffer(persistent, &g->buffers[i]);
    for (int n = 0; n < g->node_count; n++)
        costs.nodes[n] = node_cost(g, device, &g->nodes[n]);
    return costs;
}

void op_costs_release(OpCosts *costs) {
    free(costs->persistent_of);
    free(costs->nodes);
}
