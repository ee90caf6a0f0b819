// Weights, gradients and optimizer state: the tensors that persist between steps, and where each one lives.
// The list has an item for each frozen weight, each parameter's part of each state, and each auxiliary state.
#pragma once

#include "engine/graph/graph_internal.h"
#include "engine/plan/plan_request.h"

enum { ARENA_ALIGNMENT = 256 };
enum { NOT_PERSISTENT = -1, NO_OFFSET = -1 };
// The `state` of a frozen weight, which belongs to none. Do not index first_of with it.
#define STATE_FROZEN STATE_COUNT

// Where a tensor's values are between its uses.
typedef enum {
    HOME_DEVICE, // resident in the arena
    HOME_FILES, // a frozen weight that is fetched from the model's files, or from a pinned copy, for each use
    HOME_SPILL, // offloaded to host memory or a temporary file
    HOME_NONE,  // a gradient that is consumed in the backward pass, and so exists only in the scratch region
} Home;

typedef struct {
    int64_t bytes;
    DType type;
    StateKind state;    // if STATE_FROZEN, the tensor's index in the list is also its weight handle
    int64_t first_byte; // within that state
    int owner;          // the rank that updates it, or EVERY_RANK
    bool can_evict;
    Home offload_home; // where it goes if it is offloaded
    bool is_rare;      // a frozen matrix that only graphs which run rarely read

    // The planner's choices.
    Home home;
    bool is_sharded; // only its owner keeps it
    int64_t offset;  // in the arena or the spill area; NO_OFFSET if this rank has it in neither
    // If it is offloaded. For a weight in the files, COPY_PINNED means that the host keeps a pinned copy.
    CopyKind copy_kind;
} PersistentTensor;

typedef struct {
    PersistentTensor *items; // the frozen weights, then the states in order; the caller frees it
    int count;
    int first_of[STATE_COUNT + 1]; // for each state: the index of its first item
    CopyKind spill_kind;           // of copies to and from the spill area
} PersistentList;

// Every tensor starts resident, with two exceptions. A transient gradient has no home. A frozen matrix starts
// offloaded if it is rare, or if the request has `stream_all`.
PersistentList persistent_list(const PlanRequest *request);

// The index of the tensor that holds this byte of a state.
int persistent_find(const PersistentList *list, StateKind state, int64_t byte);
// The index of the tensor in which a graph's buffer begins, or NOT_PERSISTENT. A buffer spans several tensors
// only if none of them can be evicted.
int persistent_of_buffer(const PersistentList *list, const Buffer *buffer);

// NULL for NOT_PERSISTENT.
static inline const PersistentTensor *persistent_at(const PersistentList *list, int index) {
    return index == NOT_PERSISTENT ? NULL : &list->items[index];
}

static inline bool rank_keeps(int rank, const PersistentTensor *tensor) {
    return !tensor->is_sharded || tensor->owner == rank;
}
