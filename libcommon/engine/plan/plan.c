// The search. The main graph is the step's first part, or the largest if the request names none. For it, the
// planner tries several recompute levels, each with the fewest evictions that make it fit, and takes the one
// with the fastest average step. Every other graph then gets the lowest recompute level that fits beside the
// tensors that stayed resident. What memory is then left goes to the weights of graphs that run rarely.
#include "engine/plan/plan.h"

#include "base/memory.h"
#include "engine/plan/eviction.h"
#include "engine/plan/placement.h"

#include <assert.h>
#include <math.h>

// A trial is one recompute level that `choose` rates. An attempt is one build of the programs, which
// fragmentation can push over the budget.
enum { TRIALS_PER_POLICY = 2, MAX_TRIALS = TRIALS_PER_POLICY * KEEP_POLICIES + 1, MAX_ATTEMPTS = 8 };

typedef struct {
    const Graph *graph;
    int64_t runs;                 // in the heaviest step
    double mean_runs;             // in an average step
    int min_level, max_level;     // the recompute levels that the request allows
    int level;                    // of its program
    Schedule min_memory_schedule; // the schedule at max_level, which needs least memory
    int64_t min_scratch_bytes;    // for that schedule, with every eviction applied
} GraphInfo;

typedef struct {
    const PlanRequest *request;
    Plan plan;
    EvictionOrder evictions;
    GraphInfo *graphs;
    int main;       // the graph for which the evictions are chosen
    int64_t budget; // the request's, less a margin that grows whenever a placed program exceeds its estimate
    bool is_last_resort;
} Planner;

typedef struct {
    int level; // the main graph's recompute level
    int evictions;
} Choice;

typedef struct {
    int64_t scratch_bytes; // without fragmentation
    int64_t spill_bytes;   // of activations
    Cost cost;
} Estimate;

// Rates a schedule of graph n under the evictions that are applied now, without placing its ranges.
static Estimate estimate(const Planner *p, int n, const Schedule *schedule) {
    Liveness live = liveness_analyse(&p->plan.costs[n], schedule, &p->plan.persistent);
    Estimate result = {ranges_peak_bytes(live.ranges, live.count, schedule->count), live.spill_bytes,
                       live.cost};
    liveness_release(&live);
    return result;
}

// Applies this many evictions, and returns the bytes of the persistent tensors that are left on the device.
static int64_t apply_evictions(Planner *p, int count) {
    evictions_apply(&p->evictions, count);
    return persistent_bytes(&p->plan.persistent, HOME_DEVICE, p->request->device->ranks);
}

// A binary search for the lowest recompute level at which a graph needs no more scratch than this; the
// highest, if none is enough.
static int lowest_level(const Planner *p, int n, int64_t bytes) {
    int too_low = p->graphs[n].min_level - 1, enough = p->graphs[n].max_level;
    for (int middle = too_low + 1; enough - too_low > 1; middle = (too_low + enough) / 2) {
        Schedule schedule = schedule_create(p->graphs[n].graph, middle);
        if (estimate(p, n, &schedule).scratch_bytes <= bytes)
            enough = middle;
        else
            too_low = middle;
        schedule_release(&schedule);
    }
    return enough;
}

// Applies this many evictions, and returns whether the main graph then fits with this schedule, and every
// other graph at its highest recompute level.
static bool fits(Planner *p, const Schedule *schedule, int evictions) {
    int64_t bytes = p->budget - apply_evictions(p, evictions);
    if (bytes < 0 || estimate(p, p->main, schedule).scratch_bytes > bytes)
        return false;
    for (int n = 0; n < p->request->graph_count; n++)
        if (n != p->main && p->graphs[n].min_scratch_bytes > bytes &&
            estimate(p, n, &p->graphs[n].min_memory_schedule).scratch_bytes > bytes)
            return false;
    return true;
}

// Divides the host's memory under the evictions that are applied now, which prices their copies.
static HostPlan plan_host(Planner *p, int64_t scratch_bytes, int64_t activation_spill_bytes) {
    PersistentList *list = &p->plan.persistent;
    int ranks = p->request->device->ranks;
    return pinning_choose(list, p->request,
                          persistent_bytes(list, HOME_SPILL, ranks) + activation_spill_bytes,
                          persistent_bytes(list, HOME_DEVICE, ranks) + scratch_bytes);
}

// Of a graph other than the main one, at the recompute level that it would get beside the resident tensors.
static Cost cost_to_fit(const Planner *p, int n, int64_t bytes) {
    Schedule schedule = schedule_create(p->graphs[n].graph, lowest_level(p, n, bytes));
    Cost cost = estimate(p, n, &schedule).cost;
    schedule_release(&schedule);
    return cost;
}

// Finds by binary search the fewest evictions that fit at the choice's recompute level, and estimates an
// average step's time. Candidate.bytes stays 0, so that best_candidate breaks ties between levels by time and
// not by size.
static Candidate try_level(Planner *p, Choice *choice) {
    Schedule schedule = schedule_create(p->graphs[p->main].graph, choice->level);
    Candidate candidate = {.seconds = INFINITY};
    choice->evictions = fits(p, &schedule, 0) ? 0 : p->evictions.count;
    if (!choice->evictions || fits(p, &schedule, choice->evictions)) {
        for (int too_few = 0; choice->evictions - too_few > 1;) {
            int middle = (too_few + choice->evictions) / 2;
            if (fits(p, &schedule, middle))
                choice->evictions = middle;
            else
                too_few = middle;
        }
        int64_t bytes = p->budget - apply_evictions(p, choice->evictions);
        Estimate sizes = estimate(p, p->main, &schedule);
        plan_host(p, sizes.scratch_bytes, sizes.spill_bytes);
        candidate.seconds = 0;
        for (int n = 0; n < p->request->graph_count; n++) {
            if (n != p->main && p->graphs[n].mean_runs == 0)
                continue;
            Cost cost = n == p->main ? estimate(p, n, &schedule).cost : cost_to_fit(p, n, bytes);
            candidate.seconds += p->graphs[n].mean_runs * cost_seconds(&cost, &p->request->speed);
            candidate.streams |= cost.streamed_bytes > 0;
            candidate.recomputes |= cost.recomputed_flops > 0;
        }
    }
    schedule_release(&schedule);
    return candidate;
}

// The first trial is the lowest level that needs no eviction, since a higher one could only be slower. The
// others trade recomputation for evictions: they start at min_level, and go up by half the number of blocks.
// Returns false if nothing fits.
static bool choose(Planner *p, Choice *chosen) {
    const GraphInfo *info = &p->graphs[p->main];
    Choice choices[MAX_TRIALS] = {{.level = lowest_level(p, p->main, p->budget - apply_evictions(p, 0))}};
    Candidate candidates[MAX_TRIALS] = {try_level(p, &choices[0])};
    int count = 1;
    for (int level = info->min_level; level < choices[0].level; count++) {
        choices[count].level = level;
        candidates[count] = try_level(p, &choices[count]);
        level =
            info->min_level + (int)divide_up((int64_t)count * info->graph->block_count, TRIALS_PER_POLICY);
    }
    int best = best_candidate(candidates, count);
    *chosen = choices[best];
    return isfinite(candidates[best].seconds);
}

// Builds graph n's program, and returns its scratch bytes.
static int64_t build_program(Planner *p, int n, int level) {
    Schedule schedule = schedule_create(p->graphs[n].graph, level);
    p->graphs[n].level = level;
    program_release(&p->plan.programs[n]);
    p->plan.programs[n] =
        program_build(&p->plan.costs[n], &schedule, &p->plan.persistent, !p->is_last_resort);
    schedule_release(&schedule);
    return p->plan.programs[n].scratch_bytes;
}

// Builds a graph other than the main one, at the lowest recompute level that fits `bytes`. Each retry doubles
// the margin for fragmentation.
static int64_t build_to_fit(Planner *p, int n, int64_t bytes) {
    int64_t target = bytes;
    for (int attempt = 1, highest = p->graphs[n].max_level;; attempt++) {
        int level = target < 0 || attempt == MAX_ATTEMPTS ? highest : lowest_level(p, n, target);
        int64_t needed = build_program(p, n, level);
        if (needed <= bytes || level == highest)
            return needed;
        target -= (needed - bytes) << attempt;
    }
}

// Returns by how much the arena exceeds the budget. Unless `build_all`, it stops at the first graph that does
// not fit.
static int64_t build_programs(Planner *p, Choice choice, bool build_all) {
    int64_t bytes = p->request->arena_budget - apply_evictions(p, choice.evictions);
    int64_t scratch = build_program(p, p->main, choice.level);
    for (int n = 0; n < p->request->graph_count && (build_all || scratch <= bytes); n++)
        if (n != p->main)
            scratch = max_i64(scratch, build_to_fit(p, n, bytes));
    p->plan.scratch_bytes = scratch;
    return scratch - bytes;
}

// Placement is slow, so choices are made on estimates. When a placed program turns out too large, the search
// starts again with a smaller budget, and doubles that margin each time. The last resort is to recompute and
// evict all that can be, and to prefetch little.
static bool search(Planner *p) {
    Choice choice;
    for (int attempt = 0; attempt < MAX_ATTEMPTS && choose(p, &choice); attempt++) {
        int64_t excess = build_programs(p, choice, false);
        if (excess <= 0)
            return true;
        p->budget -= excess << attempt;
    }
    p->is_last_resort = true;
    return build_programs(p, (Choice){p->graphs[p->main].max_level, p->evictions.count}, true) <= 0;
}

// Makes rare weights resident, in their order, while they fit in `bytes`, and offloads the others. Returns by
// how much the arena then exceeds the budget.
static int64_t keep_rare_weights(Planner *p, int64_t bytes) {
    Plan *plan = &p->plan;
    for (PersistentTensor *t = plan->persistent.items; t < plan->persistent.items + plan->persistent.count;
         t++) {
        if (t->is_rare) {
            bytes -= round_up(t->bytes, ARENA_ALIGNMENT);
            t->home = bytes >= 0 ? HOME_DEVICE : t->offload_home;
        }
    }
    plan->scratch_bytes = 0;
    for (int n = 0; n < plan->program_count; n++) {
        if (p->graphs[n].graph->runs_rarely)
            build_program(p, n, p->graphs[n].level);
        plan->scratch_bytes = max_i64(plan->scratch_bytes, plan->programs[n].scratch_bytes);
    }
    return plan->scratch_bytes + persistent_bytes(&plan->persistent, HOME_DEVICE, p->request->device->ranks) -
           p->request->arena_budget;
}

// Fewer fetches can need more scratch, since the remaining ones start earlier. Then none is kept.
static void use_spare_memory(Planner *p) {
    int64_t resident = persistent_bytes(&p->plan.persistent, HOME_DEVICE, p->request->device->ranks);
    if (keep_rare_weights(p, p->request->arena_budget - p->plan.scratch_bytes - resident) > 0)
        keep_rare_weights(p, 0);
}

// The programs were built before the spill area's size was known, which decides what their copies cost.
static void price_copies(Planner *p) {
    Plan *plan = &p->plan;
    int64_t activation_spill_bytes = 0;
    for (int n = 0; n < plan->program_count; n++)
        activation_spill_bytes = max_i64(activation_spill_bytes, plan->programs[n].spill_bytes);
    plan->host = plan_host(p, plan->scratch_bytes, activation_spill_bytes);
    for (int n = 0; n < plan->program_count; n++) {
        if (!plan->programs[n].cost.streamed_bytes)
            continue;
        Schedule schedule = schedule_create(p->graphs[n].graph, p->graphs[n].level);
        plan->programs[n].cost = estimate(p, n, &schedule).cost;
        schedule_release(&schedule);
    }
}

static int largest_graph(const PlanRequest *request) {
    int largest = 0;
    int64_t most = 0;
    for (int n = 0; n < request->graph_count; n++) {
        const Graph *g = request->graphs[n];
        int64_t bytes = 0;
        for (int i = 1; i < g->buffer_count && !g->runs_rarely; i++)
            bytes += g->buffers[i].kind == BUFFER_STATE ? 0 : buffer_bytes(&g->buffers[i]);
        largest = bytes > most ? n : largest;
        most = max_i64(most, bytes);
    }
    return largest;
}

static void count_runs(GraphInfo *info, const StepProfile *step) {
    for (int i = 0; i < STEP_PARTS; i++)
        info->runs += step->parts[i].graph == info->graph ? step->parts[i].runs : 0;
    bool is_replaced = step->passes[0].graph && step->parts[0].graph == info->graph;
    info->mean_runs = is_replaced ? 0 : (double)info->runs;
    for (int i = 0; i < PASS_SIZE_CLASSES; i++)
        info->mean_runs += step->passes[i].graph == info->graph ? step->passes[i].runs : 0;
}

static void analyse_graphs(Planner *p) {
    const PlanRequest *request = p->request;
    StepProfile step = request->step;
    if (!step.parts[0].graph)
        step.parts[0] = (StepPart){request->graphs[largest_graph(request)], 1};
    for (int n = 0; n < request->graph_count; n++) {
        GraphInfo *info = &p->graphs[n];
        graph_add_variants(request->graphs[n]);
        const Graph *g = info->graph = request->graphs[n];
        p->plan.costs[n] = op_costs_create(g, request->device, &p->plan.persistent);
        info->min_level = level_for_policy(g, request->recompute == RECOMPUTE_ALL ? KEEP_INPUT : KEEP_ALL);
        info->max_level =
            level_for_policy(g, request->recompute == RECOMPUTE_NONE ? KEEP_ALL : OFFLOAD_INPUT);
        info->min_memory_schedule = schedule_create(g, info->max_level);
        count_runs(info, &step);
        p->main = step.parts[0].graph == g ? n : p->main;
    }
    p->evictions = eviction_order(&p->plan.persistent, &p->plan.costs[p->main]);
    evictions_apply(&p->evictions, p->evictions.count);
    for (int n = 0; n < request->graph_count; n++)
        p->graphs[n].min_scratch_bytes = estimate(p, n, &p->graphs[n].min_memory_schedule).scratch_bytes;
}

static void add_up_totals(Planner *p) {
    Plan *plan = &p->plan;
    const DeviceInfo *device = p->request->device;
    int64_t on_device = persistent_bytes(&plan->persistent, HOME_DEVICE, device->ranks);
    int64_t offloaded = persistent_bytes(&plan->persistent, HOME_SPILL, device->ranks);
    plan->arena_bytes = plan->scratch_bytes + on_device;
    plan->frozen_bytes = place_persistent(&plan->persistent, device->rank, plan->scratch_bytes);
    plan->state_bytes = on_device - plan->frozen_bytes;
    plan->activation_spill_offset = offloaded;
    for (int n = 0; n < plan->program_count; n++) {
        const Program *program = &plan->programs[n];
        plan->spill_bytes = max_i64(plan->spill_bytes, offloaded + program->spill_bytes);
        cost_add(&plan->step_cost, &program->cost, p->graphs[n].runs);
        plan->step_seconds += p->graphs[n].mean_runs * cost_seconds(&program->cost, &p->request->speed);
    }
    plan->step_cost.exchanged_bytes += plan->programs[p->main].all_reduce_bytes;
}

Plan plan_create(const PlanRequest *request) {
    int count = request->graph_count;
    assert(count > 0);
    Planner p = {request,
                 {.persistent = persistent_list(request),
                  .costs = NEW(OpCosts, count),
                  .programs = NEW(Program, count),
                  .program_count = count},
                 .graphs = NEW(GraphInfo, count),
                 .budget = request->arena_budget};
    analyse_graphs(&p);
    p.plan.fits = search(&p);
    if (p.plan.fits && request->uses_spare && !request->stream_all)
        use_spare_memory(&p);
    price_copies(&p);
    add_up_totals(&p);

    for (int n = 0; n < count; n++)
        schedule_release(&p.graphs[n].min_memory_schedule);
    free(p.graphs);
    free(p.evictions.items);
    return p.plan;
}

void plan_release(Plan *plan) {
    for (int i = 0; i < plan->program_count; i++) {
        program_release(&plan->programs[i]);
        op_costs_release(&plan->costs[i]);
    }
    free(plan->programs);
    free(plan->costs);
    free(plan->persistent.items);
    *plan = (Plan){0};
}

const Program *plan_program(const Plan *plan, const Graph *g) {
    for (int i = 0; i < plan->program_count; i++)
        if (plan->programs[i].graph == g)
            return &plan->programs[i];
    assert(!"the graph was not planned");
    return NULL;
}
