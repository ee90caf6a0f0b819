#include "ranks/messenger.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"
#include "ranks/exchange.h"
#include "ranks/watch.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>

static const double SHORTEST_SLEEP = 20e-6, LONGEST_SLEEP = 2e-3, WATCH_INTERVAL = 0.05;
// Exchanges go on for this long after a failure. When all ranks fail alike, rank 0 then meets the failure
// itself, and does not report it as another's.
static const double LINGER_SECONDS = 1;
static const double FINISH_SECONDS = 30;

// The thread's life, in order.
typedef enum { STAGE_NONE, STAGE_STARTING, STAGE_RUNNING, STAGE_FINISHING, STAGE_OVER } Stage;

// The mutex guards all of it but the first transfer's progress, which is the messenger's.
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t for_messenger, for_main;
    Stage stage;
    int start_code;
    Transfer *first, *last;
    int64_t posted, done;
    bool gave_up;
    Error reported, to_print; // by the main thread; a status of 0 means none
    RankCheck check;
    void *check_context;
    Watch watch;
} m = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, .stage = STAGE_NONE};

// The main thread's copy of m.watch.place, which needs no lock.
static RankPlace joined = {.count = 1, .local_count = 1};

const RankPlace *ranks_place(void) {
    return &joined;
}

void messenger_set_cores(int cores) {
    joined.cores = cores;
}

static void lock(void) {
    pthread_mutex_lock(&m.mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&m.mutex);
}

static void sleep_on(pthread_cond_t *condition, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t nanoseconds = until.tv_nsec + (int64_t)(seconds * 1e9);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_cond_clockwait(condition, &m.mutex, CLOCK_MONOTONIC, &until);
}

// Returns how long to sleep.
static double advance_queue(void) {
    Transfer *transfer = m.first;
    if (!transfer || m.gave_up)
        return WATCH_INTERVAL;
    unlock();
    int code = exchange_advance(m.watch.mpi, &m.watch.place, transfer);
    lock();
    if (code) {
        Error error;
        error_set(&error, STATUS_FAILED,
                  "MPI failed (%s); check the hosts and their network, and run the same command again",
                  m.watch.mpi->describe(code));
        watch_fail(&m.watch, &error);
        m.gave_up = true;
        pthread_cond_signal(&m.for_main);
    } else if (exchange_is_done(transfer)) {
        m.first = transfer->next;
        free(transfer);
        m.done++;
        pthread_cond_signal(&m.for_main);
    } else if (transfer->piece) {
        return fmin(SHORTEST_SLEEP + (clock_seconds() - transfer->piece_began) / 16, LONGEST_SLEEP);
    }
    return 0;
}

static void poll_watchdog(void) {
    Watch *watch = &m.watch;
    Error error;
    if (m.reported.status)
        watch_fail(watch, &m.reported);
    else if (m.check && !watch->failed && !m.check(m.check_context, &error))
        watch_fail(watch, &error);
    if (m.to_print.status && !watch->dismissed)
        watch_dismiss(watch, &m.to_print);
    watch_poll(watch, m.first != NULL);
    if (!watch->failed)
        return;
    m.gave_up = m.gave_up || watch->dismissed || clock_seconds() - watch->failed_at > LINGER_SECONDS;
    pthread_cond_signal(&m.for_main);
}

static void serve(void) {
    m.watch.active_at = clock_seconds();
    for (double watched_at = 0; m.stage == STAGE_RUNNING;) {
        if (clock_seconds() - watched_at >= WATCH_INTERVAL) {
            poll_watchdog();
            watched_at = clock_seconds();
        }
        double seconds = advance_queue();
        if (seconds > 0)
            sleep_on(&m.for_messenger, seconds);
    }
}

static void enter_stage(Stage stage) {
    m.stage = stage;
    pthread_cond_signal(&m.for_main);
    pthread_cond_signal(&m.for_messenger);
}

static void *run_messenger(void *unused) {
    RankPlace place = {0};
    int code = m.watch.mpi->start(&place);
    lock();
    m.watch.place = place;
    m.start_code = code;
    enter_stage(code ? STAGE_OVER : STAGE_RUNNING);
    serve();
    unlock();
    if (!code)
        m.watch.mpi->finish();
    lock();
    enter_stage(STAGE_OVER);
    unlock();
    return unused;
}

// For the two calls of MPI that block.
static bool wait_past_stage(Stage stage, double seconds) {
    lock();
    enter_stage(m.stage < stage ? stage : m.stage);
    for (double deadline = clock_seconds() + seconds; m.stage == stage && clock_seconds() < deadline;)
        sleep_on(&m.for_main, deadline - clock_seconds());
    bool is_past = m.stage != stage;
    unlock();
    return is_past;
}

// Globally, because MPI's plug-ins may look for its symbols. It is never unloaded.
static bool load_module(const char *launcher, Error *error) {
    AUTO_FREE char *path = path_of_module("libdit-mpi.so");
    if (!path_exists(path))
        return fail(error,
                    "%s started several ranks, but %s was not built; install Open MPI (Debian: "
                    "libopenmpi-dev), put mpicc on PATH and run make again",
                    launcher, path);
    void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    m.watch.mpi = module ? dlsym(module, MPI_MODULE_SYMBOL) : NULL;
    return m.watch.mpi ||
           fail(error,
                "the MPI module does not load (%s); load the MPI that built it, or run make again on this "
                "machine",
                dlerror());
}

// Signals are for the main thread, and MPI's own threads take this one's mask.
static bool start_thread(Error *error) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int status = pthread_create(&thread, NULL, run_messenger, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status != 0)
        return fail(error, "cannot start the thread for MPI: %s; raise the limit on processes",
                    strerror(status));
    pthread_detach(thread);
    return true;
}

bool messenger_start(const char *launcher, double seconds, Error *error) {
    if (!load_module(launcher, error) || !start_thread(error))
        return false;
    if (!wait_past_stage(STAGE_STARTING, seconds))
        return fail(
            error,
            "the ranks did not find each other in %.0f s; check that every host runs the same command "
            "and can reach the others, and name their network with --mca btl_tcp_if_include",
            seconds);
    if (m.start_code)
        return fail(error, "MPI does not start (error %d); use the %s of the MPI that built dit",
                    m.start_code, launcher);
    joined = m.watch.place;
    return true;
}

// The work is done, so an MPI that hangs in leaving is left behind.
void messenger_finish(void) {
    lock();
    bool is_running = m.stage == STAGE_RUNNING;
    unlock();
    if (is_running)
        wait_past_stage(STAGE_FINISHING, FINISH_SECONDS);
}

int messenger_finish_failed(const Error *error) {
    ranks_report_failure(error);
    lock();
    if (m.watch.place.rank == 0)
        m.to_print = *error;
    while (!m.watch.dismissed)
        pthread_cond_wait(&m.for_main, &m.mutex);
    // The mutex stays locked, which keeps the messenger out of MPI while the process ends.
    return (int)m.watch.failure.status;
}

void ranks_report_failure(const Error *error) {
    lock();
    if (!m.reported.status)
        m.reported = *error;
    unlock();
}

bool ranks_have_failed(void) {
    lock();
    bool failed = m.reported.status || m.watch.failed;
    unlock();
    return failed;
}

void ranks_set_timeout(double seconds) {
    lock();
    m.watch.timeout = seconds;
    unlock();
}

void ranks_set_connecting(const char *advice) {
    lock();
    m.watch.connecting_advice = advice;
    unlock();
}

void ranks_set_check(RankCheck check, void *context) {
    lock();
    m.check = check;
    m.check_context = context;
    unlock();
}

int64_t ranks_post(Exchange exchange) {
    if (ranks_place()->count == 1)
        return 0;
    Transfer *transfer = NEW(Transfer, 1);
    transfer->exchange = exchange;
    lock();
    *(m.first ? &m.last->next : &m.first) = transfer;
    m.last = transfer;
    int64_t number = ++m.posted;
    pthread_cond_signal(&m.for_messenger);
    unlock();
    return number;
}

bool ranks_wait(int64_t number, Error *error) {
    lock();
    while (m.done < number && !m.gave_up)
        pthread_cond_wait(&m.for_main, &m.mutex);
    bool ok = m.done >= number;
    if (!ok)
        *error = m.watch.failure;
    unlock();
    return ok;
}
