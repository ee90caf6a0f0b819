// One exchange, carried out in pieces: MPI counts in an int, and takes a buffer as large as each call.
#pragma once

#include "ranks/mpi/module.h"

typedef struct Transfer {
    struct Transfer *next; // in the messenger's queue
    Exchange exchange;
    int64_t done, piece; // elements; the piece is 0 unless one is under way
    double piece_began;
} Transfer;

// Does what it can without waiting. Returns 0 or MPI's error code.
int exchange_advance(const MpiModule *mpi, const RankPlace *place, Transfer *transfer);

static inline bool exchange_is_done(const Transfer *transfer) {
    return transfer->done == transfer->exchange.count;
}
