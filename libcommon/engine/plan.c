#include "engine/plan.h"

#include "base/memory.h"
#include "engine/placement.h"

#include <assert.h>
#include <math.h>

// Plans this close to the fastest count as equally fast.
static const double SPEED_TOLERANCE = 1.02;
enum { RECOMPUTE_TRIALS = 8 };

typedef struct {
    const PlanRequest *request;
    int weight_count;
    int *candidates; // the weights that may be resident or streamed, in the order that they give way
    int candidate_count;
    bool *streamed;
    int64_t state_bytes;
    int64_t *least_activation_bytes; // for each graph
    const Graph *lead;               // the graph that can use most memory; residency is chosen for it
} Planner;

typedef struct {
    int recomputed_blocks; // of the lead graph
    int streamed_count;    // of the candidates
    double seconds;
} Choice;

static int least_recomputed(const Planner *p, const Graph *g) {
    return p->request->recompute == RECOMPUTE_ALL ? g->block_count : 0;
}

static int most_recomputed(const Planner *p, const Graph *g) {
    return p->request->recompute == RECOMPUTE_NONE || !g->building_backward ? least_recomputed(p, g)
                                                                            : g->block_count;
}

static int64_t activation_bytes(const Planner *p, const Graph *g, int recomputed_blocks) {
    Program program = program_build(g, p->request->device, recomputed_blocks, NULL);
    int64_t bytes = program.activation_bytes;
    program_release(&program);
    return bytes;
}

// Steps of the golden ratio spread any number of streamed weights evenly over the model, so that each copy
// has the work on resident ones to hide behind.
static int by_spread(const void *left, const void *right) {
    uint32_t a = (uint32_t)(*(const int *)left) * 0x9e3779b9u,
             b = (uint32_t)(*(const int *)right) * 0x9e3779b9u;
    return (a > b) - (a < b);
}

// Vectors are too small to be worth a copy, and what only seldom graphs read is never worth the memory.
static void classify_weights(Planner *p) {
    const PlanRequest *request = p->request;
    bool *often = NEW(bool, p->weight_count);
    for (int n = 0; n < request->graph_count; n++) {
        const Graph *g = request->graphs[n];
        for (int i = 1; i < g->buffer_count && !g->seldom; i++)
            if (g->buffers[i].kind == BUFFER_WEIGHT)
                often[g->buffers[i].weight] = true;
    }
    for (int w = 0; w < p->weight_count; w++) {
        const Weight *weight = weights_get(request->store, w);
        if (weight->layout == LAYOUT_VECTOR && !weight->is_trained)
            continue;
        p->streamed[w] = true;
        if (often[w] && !request->stream_all)
            p->candidates[p->candidate_count++] = w;
    }
    qsort(p->candidates, (size_t)p->candidate_count, sizeof(int), by_spread);
    free(often);
}

static void survey_graphs(Planner *p) {
    int64_t lead_bytes = -1;
    for (int n = 0; n < p->request->graph_count; n++) {
        const Graph *g = p->request->graphs[n];
        p->least_activation_bytes[n] = activation_bytes(p, g, most_recomputed(p, g));
        int64_t bytes = 0;
        for (int i = 1; i < g->buffer_count && !g->seldom; i++)
            bytes += g->buffers[i].kind == BUFFER_STATE ? 0 : buffer_bytes(&g->buffers[i]);
        if (bytes > lead_bytes) {
            lead_bytes = bytes;
            p->lead = g;
        }
    }
}

static void stream_first(Planner *p, int count) {
    for (int i = 0; i < p->candidate_count; i++)
        p->streamed[p->candidates[i]] = i < count;
}

static int64_t resident_bytes(const Planner *p) {
    int64_t bytes = 0;
    for (int w = 0; w < p->weight_count; w++)
        if (!p->streamed[w])
            bytes += round_up(weight_bytes(weights_get(p->request->store, w)), ARENA_ALIGNMENT);
    return bytes;
}

static int64_t scratch_room(const Planner *p) {
    return p->request->arena_budget - p->state_bytes - resident_bytes(p);
}

// Whether the lead graph fits with these activations, and every other graph in some way.
static bool fits(Planner *p, int64_t lead_activation_bytes, int streamed_count) {
    stream_first(p, streamed_count);
    int64_t room = scratch_room(p);
    for (int n = 0; n < p->request->graph_count; n++) {
        const Graph *g = p->request->graphs[n];
        int64_t bytes = g == p->lead ? lead_activation_bytes : p->least_activation_bytes[n];
        if (bytes + program_slot_bytes(g, p->request->device, p->streamed) > room)
            return false;
    }
    return true;
}

// The least streaming that lets the lead graph recompute this much, and what a pass would then take.
static Choice try_recomputing(Planner *p, int blocks) {
    const PlanRequest *request = p->request;
    int64_t bytes = activation_bytes(p, p->lead, blocks);
    Choice choice = {blocks, p->candidate_count, INFINITY};
    if (fits(p, bytes, 0))
        choice.streamed_count = 0;
    else if (!fits(p, bytes, p->candidate_count))
        return choice;
    for (int too_few = 0; choice.streamed_count - too_few > 1;) {
        int middle = (too_few + choice.streamed_count) / 2;
        *(fits(p, bytes, middle) ? &choice.streamed_count : &too_few) = middle;
    }

    stream_first(p, choice.streamed_count);
    Program program = program_build(p->lead, request->device, blocks, p->streamed);
    ProgramCost cost = program_cost(&program);
    program_release(&program);
    double computing = (cost.flops + cost.recomputed_flops) / request->speed.flops;
    double copying = (double)cost.streamed_bytes / request->speed.streamed_bytes;
    // A GPU hides most of the shorter of the two behind the longer.
    double exposed = request->device->kind == DEVICE_CUDA ? 0.25 : 1;
    choice.seconds = fmax(computing, copying) + exposed * fmin(computing, copying);
    return choice;
}

// The fewest blocks that g must recompute beside the present residents; all that it may, if nothing fits.
static int fewest_recomputed(const Planner *p, const Graph *g) {
    int64_t room = scratch_room(p) - program_slot_bytes(g, p->request->device, p->streamed);
    int too_few = least_recomputed(p, g), enough = most_recomputed(p, g);
    if (too_few == enough || activation_bytes(p, g, too_few) <= room)
        return too_few;
    while (enough - too_few > 1) {
        int middle = (too_few + enough) / 2;
        *(activation_bytes(p, g, middle) <= room ? &enough : &too_few) = middle;
    }
    return enough;
}

static Choice choose(Planner *p) {
    int least = least_recomputed(p, p->lead), most = most_recomputed(p, p->lead);
    stream_first(p, 0);
    Choice resident = try_recomputing(p, fewest_recomputed(p, p->lead));
    if (least == most || (resident.recomputed_blocks == least && !resident.streamed_count))
        return resident;

    Choice trials[RECOMPUTE_TRIALS + 2] = {resident};
    double fastest = resident.seconds;
    for (int i = 0; i <= RECOMPUTE_TRIALS; i++) {
        trials[i + 1] = try_recomputing(p, least + (most - least) * i / RECOMPUTE_TRIALS);
        fastest = fmin(fastest, trials[i + 1].seconds);
    }
    // In order of preference: nothing streamed, then the least recomputed.
    for (int i = resident.streamed_count ? 1 : 0; i < COUNT_OF(trials); i++)
        if (isfinite(fastest) && trials[i].seconds <= SPEED_TOLERANCE * fastest)
            return trials[i];
    return resident;
}

static Plan lay_out(Planner *p, Choice choice) {
    const PlanRequest *request = p->request;
    stream_first(p, choice.streamed_count);
    Plan plan = {.state_bytes = p->state_bytes,
                 .resident_bytes = resident_bytes(p),
                 .weight_offsets = NEW(int64_t, p->weight_count),
                 .programs = NEW(Program, request->graph_count),
                 .program_count = request->graph_count};
    for (int n = 0; n < request->graph_count; n++) {
        const Graph *g = request->graphs[n];
        int blocks = g == p->lead ? choice.recomputed_blocks : fewest_recomputed(p, g);
        plan.programs[n] = program_build(g, request->device, blocks, p->streamed);
        plan.scratch_bytes = max_i64(plan.scratch_bytes, plan.programs[n].scratch_bytes);
    }
    int64_t end = plan.scratch_bytes;
    for (StateKind kind = 0; kind < STATE_COUNT; kind++) {
        plan.state_offsets[kind] = end;
        end += round_up(weights_state_bytes(request->store, kind), ARENA_ALIGNMENT);
    }
    for (int w = 0; w < p->weight_count; w++) {
        plan.weight_offsets[w] = p->streamed[w] ? NOT_RESIDENT : end;
        if (!p->streamed[w])
            end += round_up(weight_bytes(weights_get(request->store, w)), ARENA_ALIGNMENT);
    }
    plan.arena_bytes = end;
    plan.fits = end <= request->arena_budget;
    return plan;
}

Plan plan_create(const PlanRequest *request) {
    assert(request->graph_count > 0);
    Planner p = {request, .weight_count = weights_count(request->store), .lead = request->graphs[0]};
    p.candidates = NEW(int, p.weight_count);
    p.streamed = NEW(bool, p.weight_count);
    p.least_activation_bytes = NEW(int64_t, request->graph_count);
    for (StateKind kind = 0; kind < STATE_COUNT; kind++)
        p.state_bytes += round_up(weights_state_bytes(request->store, kind), ARENA_ALIGNMENT);
    classify_weights(&p);
    survey_graphs(&p);
    Plan plan = lay_out(&p, choose(&p));
    free(p.candidates);
    free(p.streamed);
    free(p.least_activation_bytes);
    return plan;
}

void plan_release(Plan *plan) {
    for (int i = 0; i < plan->program_count; i++)
        program_release(&plan->programs[i]);
    free(plan->programs);
    free(plan->weight_offsets);
    *plan = (Plan){0};
}

const Program *plan_program(const Plan *plan, const Graph *g) {
    for (int i = 0; i < plan->program_count; i++)
        if (plan->programs[i].graph == g)
            return &plan->programs[i];
    assert(!"the graph was not planned");
    return NULL;
}
