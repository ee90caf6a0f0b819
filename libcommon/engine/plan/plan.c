#include "engine/plan/plan.h"

#include "base/memory.h"
#include "engine/plan/eviction.h"
#include "engine/plan/liveness.h"

#include <assert.h>
#include <math.h>

enum { TRIALS_A_LEVEL = 2, MOST_TRIALS = TRIALS_A_LEVEL * KEEP_LEVELS + 1, MOST_PLACEMENTS = 8 };

typedef struct {
    const PlanRequest *request;
    Plan plan;
    Residency residency;
    int lead;                // the graph for which residency is chosen
    int64_t *runs;           // for each graph: in a step
    Schedule *tightest;      // for each graph
    int64_t *tightest_bytes; // for each graph: its scratch then, with every concession made
    int64_t budget;          // less what placing has been seen to waste
} Planner;

typedef struct {
    int pressure; // on the lead graph
    int concessions;
} Choice;

typedef struct {
    int64_t scratch_bytes; // were it placed without holes
    Cost cost;
} Estimate;

static int least_pressure(const Planner *p, int n) {
    return schedule_pressure(p->request->graphs[n],
                             p->request->recompute == RECOMPUTE_ALL ? KEEP_INPUT : KEEP_ALL);
}

static int most_pressure(const Planner *p, int n) {
    return schedule_pressure(p->request->graphs[n],
                             p->request->recompute == RECOMPUTE_NONE ? KEEP_ALL : KEEP_OFF_DEVICE);
}

static Estimate estimate(const Planner *p, int n, const Schedule *schedule) {
    Trace trace = trace_create(&p->plan.surveys[n], schedule, &p->plan.holdings);
    Estimate result = {lifetimes_peak(trace.lifetimes, trace.count), trace.cost};
    trace_release(&trace);
    return result;
}

static int64_t room(const Planner *p, int64_t budget) {
    return budget - residency_bytes(&p->residency, HOME_DEVICE);
}

// The least pressure under which a graph needs no more scratch than this; the most, if none is enough.
static int enough_pressure(const Planner *p, int n, int64_t bytes) {
    int too_little = least_pressure(p, n) - 1, enough = most_pressure(p, n);
    for (int middle = too_little + 1; enough - too_little > 1; middle = (too_little + enough) / 2) {
        Schedule schedule = schedule_create(p->request->graphs[n], middle);
        *(estimate(p, n, &schedule).scratch_bytes <= bytes ? &enough : &too_little) = middle;
        schedule_release(&schedule);
    }
    return enough;
}

// Whether the lead graph fits with this schedule, and every other graph in some way.
static bool fits(Planner *p, const Schedule *lead, int concessions) {
    residency_concede(&p->residency, concessions);
    int64_t bytes = room(p, p->budget);
    if (bytes < 0 || estimate(p, p->lead, lead).scratch_bytes > bytes)
        return false;
    for (int n = 0; n < p->request->graph_count; n++)
        if (n != p->lead && p->tightest_bytes[n] > bytes &&
            estimate(p, n, &p->tightest[n]).scratch_bytes > bytes)
            return false;
    return true;
}

// Finds the fewest concessions that go with the choice's pressure, and prices the step.
static Candidate try_pressure(Planner *p, Choice *choice) {
    Schedule schedule = schedule_create(p->request->graphs[p->lead], choice->pressure);
    Candidate candidate = {.seconds = INFINITY};
    choice->concessions = fits(p, &schedule, 0) ? 0 : p->residency.count;
    if (!choice->concessions || fits(p, &schedule, choice->concessions)) {
        for (int too_few = 0; choice->concessions - too_few > 1;) {
            int middle = (too_few + choice->concessions) / 2;
            *(fits(p, &schedule, middle) ? &choice->concessions : &too_few) = middle;
        }
        residency_concede(&p->residency, choice->concessions);
        // Each choice fills the budget, so none counts as smaller.
        candidate.seconds = 0;
        for (int n = 0; n < p->request->graph_count; n++) {
            Cost cost =
                p->runs[n] ? estimate(p, n, n == p->lead ? &schedule : &p->tightest[n]).cost : (Cost){0};
            candidate.seconds += (double)p->runs[n] * speed_seconds(&p->request->speed, &cost);
            candidate.streams |= cost.streamed_bytes > 0;
            candidate.recomputes_products |= cost.recomputed_flops > 0;
        }
    }
    schedule_release(&schedule);
    return candidate;
}

// False if nothing fits.
static bool choose(Planner *p, Choice *chosen) {
    Choice choices[MOST_TRIALS];
    Candidate candidates[MOST_TRIALS];
    residency_concede(&p->residency, 0);
    choices[0].pressure = enough_pressure(p, p->lead, room(p, p->budget));
    candidates[0] = try_pressure(p, &choices[0]);
    // More pressure than needs no concession cannot help.
    int count = 1, blocks = p->request->graphs[p->lead]->block_count;
    for (int pressure = least_pressure(p, p->lead); pressure < choices[0].pressure; count++) {
        choices[count].pressure = pressure;
        candidates[count] = try_pressure(p, &choices[count]);
        pressure = least_pressure(p, p->lead) + (int)divide_up((int64_t)count * blocks, TRIALS_A_LEVEL);
    }
    int best = speed_choose(candidates, count);
    *chosen = choices[best];
    return isfinite(candidates[best].seconds);
}

static void build_program(Planner *p, int n, int pressure) {
    Schedule schedule = schedule_create(p->request->graphs[n], pressure);
    program_release(&p->plan.programs[n]);
    p->plan.programs[n] = program_build(&p->plan.surveys[n], &schedule, &p->plan.holdings);
    schedule_release(&schedule);
}

// For a graph that takes the residents as it finds them.
static void build_follower(Planner *p, int n, int64_t bytes) {
    int64_t allowance = bytes;
    for (int attempt = 1;; attempt++) {
        int pressure = allowance < 0 || attempt == MOST_PLACEMENTS ? most_pressure(p, n)
                                                                   : enough_pressure(p, n, allowance);
        build_program(p, n, pressure);
        if (p->plan.programs[n].scratch_bytes <= bytes || pressure == most_pressure(p, n))
            return;
        allowance -= (p->plan.programs[n].scratch_bytes - bytes) << attempt;
    }
}

// Returns by how much the arena passes the budget. Unless `whole`, it stops at the first graph that does.
static int64_t build_programs(Planner *p, Choice choice, bool whole) {
    residency_concede(&p->residency, choice.concessions);
    int64_t bytes = room(p, p->request->arena_budget);
    build_program(p, p->lead, choice.pressure);
    int64_t *scratch = &p->plan.scratch_bytes;
    *scratch = p->plan.programs[p->lead].scratch_bytes;
    for (int n = 0; n < p->request->graph_count && (whole || *scratch <= bytes); n++) {
        if (n != p->lead)
            build_follower(p, n, bytes);
        *scratch = max_i64(*scratch, p->plan.programs[n].scratch_bytes);
    }
    return *scratch - bytes;
}

// Choices are made on estimates, since placing is slow; each miss is taken off the budget.
static bool search(Planner *p) {
    Choice choice;
    for (int attempt = 0; attempt < MOST_PLACEMENTS && choose(p, &choice); attempt++) {
        int64_t excess = build_programs(p, choice, false);
        if (excess <= 0)
            return true;
        p->budget -= excess << attempt;
    }
    return build_programs(p, (Choice){most_pressure(p, p->lead), p->residency.count}, true) <= 0;
}

static int largest_graph(const PlanRequest *request) {
    int largest = 0;
    int64_t most = 0;
    for (int n = 0; n < request->graph_count; n++) {
        const Graph *g = request->graphs[n];
        int64_t bytes = 0;
        for (int i = 1; i < g->buffer_count && !g->seldom; i++)
            bytes += g->buffers[i].kind == BUFFER_STATE ? 0 : buffer_bytes(&g->buffers[i]);
        largest = bytes > most ? n : largest;
        most = max_i64(most, bytes);
    }
    return largest;
}

static void survey_graphs(Planner *p) {
    const PlanRequest *request = p->request;
    residency_concede(&p->residency, p->residency.count);
    for (int n = 0; n < request->graph_count; n++) {
        const Graph *g = request->graphs[n];
        p->plan.surveys[n] = survey_create(g, request->device, &p->plan.holdings);
        p->tightest[n] = schedule_create(g, most_pressure(p, n));
        p->tightest_bytes[n] = estimate(p, n, &p->tightest[n]).scratch_bytes;
        for (int i = 0; i < STEP_PARTS; i++)
            p->runs[n] += request->step[i].graph == g ? request->step[i].runs : 0;
        p->lead = request->step[0].graph == g ? n : p->lead;
    }
    if (!request->step[0].graph)
        p->runs[p->lead = largest_graph(request)] = 1;
}

static void total_up(Planner *p) {
    Plan *plan = &p->plan;
    int64_t kept = residency_bytes(&p->residency, HOME_DEVICE);
    plan->arena_bytes = plan->scratch_bytes + kept;
    plan->resident_bytes = residency_place(&p->residency, p->request->device->rank, plan->scratch_bytes);
    plan->state_bytes = kept - plan->resident_bytes;
    plan->spill_bytes = plan->activation_spill_offset = residency_bytes(&p->residency, HOME_SPILL);
    for (int n = 0; n < plan->program_count; n++) {
        const Program *program = &plan->programs[n];
        plan->spill_bytes = max_i64(plan->spill_bytes, plan->activation_spill_offset + program->spill_bytes);
        cost_add(&plan->step_cost, &program->cost, p->runs[n]);
        plan->step_seconds += (double)p->runs[n] * speed_seconds(&p->request->speed, &program->cost);
    }
    if (trace_sums_whole_gradient(&plan->surveys[p->lead], &plan->holdings))
        plan->step_cost.exchanged_bytes +=
            parameters_state_bytes(weights_const_parameters(p->request->store), STATE_GRADIENT);
}

Plan plan_create(const PlanRequest *request) {
    int count = request->graph_count;
    assert(count > 0);
    Planner p = {request,
                 {.holdings = holdings_list(request->store, request->graphs, count, request->stream_all),
                  .surveys = NEW(Survey, count),
                  .programs = NEW(Program, count),
                  .program_count = count},
                 .runs = NEW(int64_t, count),
                 .tightest = NEW(Schedule, count),
                 .tightest_bytes = NEW(int64_t, count),
                 .budget = request->arena_budget};
    p.residency = residency_create(&p.plan.holdings, request->store, request->device->ranks);
    survey_graphs(&p);
    p.plan.fits = search(&p);
    total_up(&p);

    for (int n = 0; n < count; n++)
        schedule_release(&p.tightest[n]);
    residency_release(&p.residency);
    free(p.runs);
    free(p.tightest);
    free(p.tightest_bytes);
    return p.plan;
}

void plan_release(Plan *plan) {
    for (int i = 0; i < plan->program_count; i++) {
        program_release(&plan->programs[i]);
        survey_release(&plan->surveys[i]);
    }
    free(plan->programs);
    free(plan->surveys);
    holdings_release(&plan->holdings);
    *plan = (Plan){0};
}

const Program *plan_program(const Plan *plan, const Graph *g) {
    for (int i = 0; i < plan->program_count; i++)
        if (plan->surveys[i].graph == g)
            return &plan->programs[i];
    assert(!"the graph was not planned");
    return NULL;
}
