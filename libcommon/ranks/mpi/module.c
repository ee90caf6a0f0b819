#include "ranks/mpi/module.h"

#include "base/memory.h"

#include <mpi.h>

typedef struct Letter {
    struct Letter *next;
    MPI_Request request;
    char data[];
} Letter;

static int own_rank;
static MPI_Request collective;
static Letter *letters; // that may still be on their way

// Runs `call` unless an earlier one has failed.
#define THEN(code, call) ((code) = (code) == MPI_SUCCESS ? (call) : (code))

static int start(RankPlace *place) {
    MPI_Comm host;
    int provided, code = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    THEN(code, MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    THEN(code, MPI_Comm_rank(MPI_COMM_WORLD, &own_rank));
    THEN(code, MPI_Comm_size(MPI_COMM_WORLD, &place->count));
    THEN(code, MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
    THEN(code, MPI_Comm_rank(host, &place->local_rank));
    THEN(code, MPI_Comm_size(host, &place->local_count));
    THEN(code, MPI_Comm_free(&host));
    place->rank = own_rank;
    return code;
}

static void abort_job(int status) {
    MPI_Abort(MPI_COMM_WORLD, status);
}

static const char *describe(int code) {
    static char text[MPI_MAX_ERROR_STRING];
    int length;
    return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "unknown";
}

// The analyser wants each request waited for in the function that made it.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)
static int begin(ExchangeKind kind, void *data, int count, int root) {
    if (kind == EXCHANGE_GATHER)
        return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, data, count, MPI_BYTE, MPI_COMM_WORLD, &collective);
    if (kind == EXCHANGE_BROADCAST)
        return MPI_Ibcast(data, count, MPI_BYTE, root, MPI_COMM_WORLD, &collective);
    if (kind == EXCHANGE_SUM_ALL)
        return MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &collective);
    bool is_root = root == own_rank;
    return MPI_Ireduce(is_root ? MPI_IN_PLACE : data, is_root ? data : NULL, count, MPI_FLOAT, MPI_SUM, root,
                       MPI_COMM_WORLD, &collective);
}

static int test(bool *done) {
    int flag = 0, code = MPI_Test(&collective, &flag, MPI_STATUS_IGNORE);
    *done = flag;
    return code;
}

static int send_letter(const void *data, int bytes, int to) {
    Letter *letter = memory_new(1, sizeof(Letter) + (size_t)bytes);
    memcpy(letter->data, data, (size_t)bytes);
    letter->request = MPI_REQUEST_NULL;
    letter->next = letters;
    letters = letter;
    return MPI_Isend(letter->data, bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD, &letter->request);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static void forget_delivered(void) {
    for (Letter **link = &letters; *link;) {
        Letter *letter = *link;
        int delivered = 0;
        if (MPI_Test(&letter->request, &delivered, MPI_STATUS_IGNORE) == MPI_SUCCESS && !delivered) {
            link = &letter->next;
        } else {
            *link = letter->next;
            free(letter);
        }
    }
}

static int receive_letter(void *data, int bytes, int *from) {
    forget_delivered();
    MPI_Status status;
    int came = 0, code = MPI_SUCCESS;
    // A probe that finds nothing is what fetches the messages that have arrived.
    for (int probes = 0; probes < 2 && !came; probes++)
        THEN(code, MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &came, &status));
    *from = code == MPI_SUCCESS && came ? status.MPI_SOURCE : -1;
    return *from < 0 ? code : MPI_Recv(data, bytes, MPI_BYTE, *from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

const MpiModule mpi_module = {start, MPI_Finalize, abort_job,   describe,
                              begin, test,         send_letter, receive_letter};
