#include "engine/budget/plan_agreement.h"

#include "base/memory.h"
#include "ranks/ranks.h"

bool plan_agree_on_inputs(Budget *budget, DeviceSpeed *speed, Error *error) {
    // The negated value turns the minimum into a maximum.
    HostBudget *host = &budget->host;
    int64_t least[] = {budget->free_bytes, budget->limit_bytes, -budget->overhead_bytes,
                       host->spill_bytes,  host->pinned_bytes,  host->cache_bytes,
                       -host->ranks};
    if (!ranks_least(least, COUNT_OF(least), error))
        return false;
    budget->free_bytes = least[0];
    budget->limit_bytes = least[1];
    budget->overhead_bytes = -least[2];
    *host = (HostBudget){least[3], least[4], least[5], -least[6]};
    return ranks_broadcast(speed, sizeof *speed, error);
}

bool plan_agree_on_result(const Plan *plan, const DeviceInfo *device, bool *fits, Error *error) {
    double fingerprint[] = {plan->step_seconds, (double)plan->arena_bytes, (double)plan->spill_bytes,
                            (double)plan->step_cost.exchanged_bytes};
    int64_t all_fit = *fits;
    int differing_rank; // 0 if all agree
    if (!ranks_find_different(fingerprint, sizeof fingerprint, &differing_rank, error) ||
        !ranks_least(&all_fit, 1, error))
        return false;
    *fits = all_fit;
    return !differing_rank ||
           fail(error,
                "rank %d cannot follow the plan that rank 0 made for its %s; give all ranks the same "
                "flags, and devices of one kind",
                differing_rank, device->name);
}
