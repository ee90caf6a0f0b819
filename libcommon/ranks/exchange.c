#include "ranks/exchange.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"

// The first piece is small, because the wait for a late rank is spent in it, with ever longer sleeps.
enum { FIRST_PIECE_ELEMENTS = 1024, PIECE_ELEMENTS = 1 << 18 };
// Each test moves a piece one stage on.
enum { TESTS_A_POLL = 8 };

// MPI sees only this, so that an exchange which is given up leaves it no pointer into the caller's memory.
static float staged[PIECE_ELEMENTS];

static bool is_sum(const Exchange *e) {
    return e->kind == EXCHANGE_SUM_ALL || e->kind == EXCHANGE_SUM_TO_ROOT;
}

// In the caller's memory. Only a gather has a part other than 0.
static void *piece_data(const Transfer *p, int part) {
    return (char *)p->exchange.data + (part * p->exchange.count + p->done) * dtype_bytes(p->exchange.type);
}

static int64_t piece_bytes(const Transfer *p) {
    return p->piece * dtype_bytes(p->exchange.type);
}

static int begin_piece(const MpiModule *mpi, const RankPlace *place, Transfer *p) {
    const Exchange *e = &p->exchange;
    int64_t most = min_i64(p->done ? PIECE_ELEMENTS : FIRST_PIECE_ELEMENTS,
                           PIECE_ELEMENTS / (e->kind == EXCHANGE_GATHER ? place->count : 1));
    p->piece = min_i64(most, e->count - p->done);
    p->piece_began = clock_seconds();
    if (e->kind == EXCHANGE_GATHER)
        memcpy((char *)staged + place->rank * piece_bytes(p), piece_data(p, place->rank), piece_bytes(p));
    else if (is_sum(e) || place->rank == e->root)
        dtype_convert(staged, is_sum(e) ? DTYPE_F32 : e->type, piece_data(p, 0), e->type, p->piece);
    return mpi->begin(e->kind, staged, (int)(is_sum(e) ? p->piece : piece_bytes(p)), e->root);
}

static void end_piece(const RankPlace *place, Transfer *p) {
    const Exchange *e = &p->exchange;
    bool is_root = place->rank == e->root;
    if (e->kind == EXCHANGE_GATHER) {
        for (int rank = 0; rank < place->count; rank++)
            memcpy(piece_data(p, rank), (char *)staged + rank * piece_bytes(p), piece_bytes(p));
    } else if (e->kind == EXCHANGE_SUM_ALL || is_root == is_sum(e)) {
        dtype_convert(piece_data(p, 0), e->type, staged, is_sum(e) ? DTYPE_F32 : e->type, p->piece);
    }
    p->done += p->piece;
    p->piece = 0;
    activity_note();
}

int exchange_advance(const MpiModule *mpi, const RankPlace *place, Transfer *p) {
    if (exchange_is_done(p))
        return 0;
    int code = p->piece ? 0 : begin_piece(mpi, place, p);
    bool done = false;
    for (int tests = 0; !code && !done && tests < TESTS_A_POLL; tests++)
        code = mpi->test(&done);
    if (!code && done)
        end_piece(place, p);
    return code;
}
