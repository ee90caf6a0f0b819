#include "engine/plan/pinning.h"

#include "base/memory.h"

// Each weight is pinned by itself, and the driver takes whole pages of this size for a large allocation.
#define PINNED_PAGE_BYTES (2 * MIB)

// 0 unless it is a weight of this group that is still left to the disk.
static int64_t waiting_bytes(const PersistentTensor *t, bool is_rare) {
    if (t->home != HOME_FILES || t->is_rare != is_rare || t->copy_kind != COPY_DISK)
        return 0;
    return t->bytes > PINNED_PAGE_BYTES / 2 ? round_up(t->bytes, PINNED_PAGE_BYTES) : t->bytes;
}

static int64_t all_waiting_bytes(const PersistentList *list, bool is_rare) {
    int64_t bytes = 0;
    for (const PersistentTensor *t = list->items; t < list->items + list->count; t++)
        bytes += waiting_bytes(t, is_rare);
    return bytes;
}

// Takes at most `room` bytes of a group's weights off the disk, and returns how many. They are spread over
// the model, so that the slower copies are too.
static int64_t promote(PersistentList *list, bool is_rare, CopyKind kind, int64_t room) {
    int64_t total = all_waiting_bytes(list, is_rare), seen = 0, taken = 0;
    for (PersistentTensor *t = list->items; t < list->items + list->count; t++) {
        int64_t bytes = waiting_bytes(t, is_rare);
        seen += bytes;
        if (bytes && (double)(taken + bytes) / (double)seen <= (double)room / (double)total) {
            t->copy_kind = kind;
            taken += bytes;
        }
    }
    return taken;
}

HostPlan pinning_choose(PersistentList *list, const PlanRequest *request, int64_t spill_bytes,
                        int64_t arena_bytes) {
    const HostBudget *host = &request->host;
    HostPlan plan = {.spills_to_file = spill_bytes > host->spill_bytes};
    list->spill_kind = plan.spills_to_file ? COPY_DISK : COPY_PINNED;
    for (PersistentTensor *t = list->items; t < list->items + list->count; t++)
        t->copy_kind = t->home == HOME_FILES ? COPY_DISK : list->spill_kind;

    int64_t held_bytes =
        (plan.spills_to_file ? 0 : spill_bytes) + (request->device->kind == DEVICE_CUDA ? 0 : arena_bytes);
    int64_t ranks = max_i64(host->ranks, 1), cache_bytes = ranks * (host->cache_bytes - held_bytes);
    for (int is_rare = 0; is_rare <= 1; is_rare++) {
        int64_t bytes = all_waiting_bytes(list, is_rare);
        int64_t room = request->pinning >= (is_rare ? PIN_ALL : PIN_STEP)
                           ? host->pinned_bytes - spill_bytes - plan.pinned_bytes
                           : 0;
        // A host's ranks share the page cache, but each pins its own copy. That must not push the rest out.
        room = min_i64(room, ranks == 1 ? cache_bytes : (cache_bytes - bytes) / (ranks - 1));
        int64_t pinned = promote(list, is_rare, COPY_PINNED, room);
        cache_bytes -= ranks * pinned;
        cache_bytes -= promote(list, is_rare, COPY_CACHED, cache_bytes);
        plan.pinned_bytes += pinned;
        plan.file_bytes += bytes;
    }
    plan.reads_disk = all_waiting_bytes(list, false) > 0;
    return plan;
}
