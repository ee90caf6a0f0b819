// All that outlasts a program, in the pieces that the planner places: each frozen weight, each parameter's
// part of each state, and each side state.
#pragma once

#include "engine/graph/graph_internal.h"

enum { NO_HOLDING = -1, NOT_HERE = -1 };
#define STATE_FROZEN STATE_COUNT // no state at all

typedef enum {
    HOME_DEVICE,
    HOME_FILES, // a frozen weight that is read again for each use
    HOME_SPILL, // host memory or a temporary file
    HOME_NONE,  // a gradient that is used up in the program that makes it
} Home;

typedef struct {
    int64_t bytes;
    DType type;
    StateKind state;    // STATE_FROZEN for a frozen weight, whose handle is the holding's number
    int64_t first_byte; // in that state
    int owner;          // the rank that updates it, or EVERY_RANK
    bool is_movable;    // whether the planner may take it off the device

    Home home;
    bool is_sharded; // only its owner keeps it
    int64_t offset;  // in the arena or the spill, or NOT_HERE
} Holding;

typedef struct {
    Holding *items; // the frozen weights, then the states in order
    int count;
    int first_of[STATE_COUNT + 1];
} Holdings;

// With as much on the device as can be. What only seldom graphs read is not, nor any matrix with
// `stream_all`.
Holdings holdings_list(const WeightStore *store, Graph *const *graphs, int graph_count, bool stream_all);
void holdings_release(Holdings *holdings);

// The holding in which this byte of a state lies.
int holdings_find(const Holdings *holdings, StateKind state, int64_t byte);
// The one in which a graph's buffer begins, or NO_HOLDING. A buffer runs on only through unmovable ones.
int holdings_of_buffer(const Holdings *holdings, const Buffer *buffer);

// Where a movable holding goes when the device has no room for it.
Home holdings_other_home(const Holdings *holdings, const WeightStore *store, int number);

static inline bool holding_is_kept_by(const Holding *holding, int rank) {
    return !holding->is_sharded || holding->owner == rank;
}
