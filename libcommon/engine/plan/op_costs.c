#include "engine/plan/op_costs.h"

#include "base/memory.h"

static bool touches_state(const Graph *g, const Op *op) {
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        if (g->buffers[op_operand(op, i).buffer].kind == BUFFER_STATE)
            return true;
    return false;
}

static NodeSurvey survey_node(const Graph *g, const DeviceInfo *device, const Node *node) {
    OpCall call = graph_describe_call(g, &node->op);
    NodeSurvey survey = {.workspace_bytes = op_workspace_bytes(device, &call)};
    // Every rank counts as the first, so that all make the same plan.
    if (node->owner > 0)
        return survey;
    Cost *cost = &survey.cost;
    *cost = (Cost){op_flops(&call), .launches = op_launches(device, &call)};
    if (!op_multiplies(call.kind))
        cost->elementwise_bytes = op_bytes(&call);
    else if (touches_state(g, &node->op) && !g->trains_weights)
        cost->adapter_bytes = op_bytes(&call);
    else
        cost->product_bytes = op_bytes(&call);
    return survey;
}

Survey survey_create(const Graph *g, const DeviceInfo *device, const Holdings *holdings) {
    Survey survey = {g, device, NEW(int, g->buffer_count), NEW(NodeSurvey, g->node_count)};
    for (int i = 0; i < g->buffer_count; i++)
        survey.holdings[i] = holdings_of_buffer(holdings, &g->buffers[i]);
    for (int n = 0; n < g->node_count; n++)
        survey.nodes[n] = survey_node(g, device, &g->nodes[n]);
    return survey;
}

void survey_release(Survey *survey) {
    free(survey->holdings);
    free(survey->nodes);
    *survey = (Survey){0};
}
