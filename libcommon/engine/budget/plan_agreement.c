#include "engine/budget/plan_agreement.h"

#include "base/memory.h"
#include "ranks/ranks.h"

bool plan_agree_before(Budget *budget, DeviceSpeed *speed, Error *error) {
    int64_t least[] = {budget->free_bytes, budget->limit_bytes, -budget->outside_bytes};
    if (!ranks_least(least, COUNT_OF(least), error))
        return false;
    budget->free_bytes = least[0];
    budget->limit_bytes = least[1];
    budget->outside_bytes = -least[2];
    return ranks_broadcast(speed, sizeof *speed, error);
}

bool plan_agree_after(const Plan *plan, const DeviceInfo *device, bool *fits, Error *error) {
    double marks[] = {plan->step_seconds, (double)plan->arena_bytes, (double)plan->spill_bytes,
                      (double)plan->step_cost.exchanged_bytes};
    int64_t all_fit = *fits;
    int other;
    if (!ranks_find_different(marks, sizeof marks, &other, error) || !ranks_least(&all_fit, 1, error))
        return false;
    *fits = all_fit;
    return !other ||
           fail(error,
                "rank %d cannot follow the plan that rank 0 made for its %s; give all ranks the same "
                "flags, and devices of one kind",
                other, device->name);
}
