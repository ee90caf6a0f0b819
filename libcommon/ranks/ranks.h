// The processes that a launcher started together. docs/reference/several-gpus.md says how they behave.
//
//     int main(...) { return ranks_main(&tool, argc, argv, &settings, run); }    // for tool_main
//     static bool run(...) { return ranks_join(error) && ... ranks_least(&bytes, 1, error) ...; }
//
// A process that is alone is rank 0 of 1, never loads MPI, and finds that every exchange changes nothing.
// All ranks make the same exchanges in the same order, from their main threads. An exchange fails when any
// rank has failed or the job has stalled; a rank that does not then end by itself is ended.
#pragma once

#include "base/dtype.h"
#include "cli/tool.h"

typedef struct {
    int rank, count;
    int local_rank, local_count; // among those on this host
    int cores;                   // this rank's share of the host's; 0 when alone
} RankPlace;

// As tool_main, but under a launcher only rank 0 prints, and all ranks end with one status.
int ranks_main(const Tool *tool, int argc, char **argv, void *settings, ToolFunction run);

// `run` starts with one of these two.
bool ranks_join(Error *error);
void ranks_stay_apart(void); // the process works and prints as if no launcher had started it

const RankPlace *ranks_place(void);

static inline bool ranks_is_first(void) {
    return ranks_place()->rank == 0;
}

// Tells the others now, for a caller whose cleaning up might wait for them. Only the first failure counts.
void ranks_report_failure(const Error *error);
bool ranks_have_failed(void);

extern const Option rank_options[]; // in a double: the timeout

// The job has stalled when no rank has done any work (base/activity.h) for this long.
void ranks_set_timeout(double seconds);
// While the devices first connect, the limit is shorter, and the failure ends with `advice`. NULL ends that.
void ranks_set_connecting(const char *advice);
// Another thread calls `check` a few times a second, until it is replaced; NULL for none.
// Its failure is the job's.
typedef bool (*RankCheck)(void *context, Error *error);
void ranks_set_check(RankCheck check, void *context);

// Each waits for all ranks.
bool ranks_meet(Error *error);
bool ranks_gather(const void *own, int64_t bytes, void *all, Error *error); // `all` is [count, bytes]
bool ranks_broadcast(void *data, int64_t bytes, Error *error);              // from rank 0
bool ranks_broadcast_text(char **text, Error *error); // which may be NULL; every rank frees its own
bool ranks_least(int64_t *values, int count, Error *error);
bool ranks_sum(double *values, int count, Error *error); // in the order of the ranks
// Sets `*rank` to the first whose bytes are not rank 0's, or to 0.
bool ranks_find_different(const void *own, int64_t bytes, int *rank, Error *error);

typedef enum { EXCHANGE_SUM_ALL, EXCHANGE_SUM_TO_ROOT, EXCHANGE_BROADCAST, EXCHANGE_GATHER } ExchangeKind;

// In place, on host memory, of any size. Sums are of floating types, and are added up in fp32.
typedef struct {
    ExchangeKind kind;
    void *data;
    DType type;
    int64_t count; // for a gather, of one rank's part
    int root;
} Exchange;

// Queues it, and returns its number, from 1. Another thread carries exchanges out in order, so the data is
// left alone until a wait for that number, or a later one, has returned.
int64_t ranks_post(Exchange exchange);
bool ranks_wait(int64_t number, Error *error);
