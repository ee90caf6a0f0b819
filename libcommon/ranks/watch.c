#include "ranks/watch.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

#include <limits.h>
#include <math.h>
#include <unistd.h>

// For an answer to a roll call; for rank 0 to clean up and print; for the devices to connect.
static const double ANSWER_SECONDS = 2, GRACE_SECONDS = 5, CONNECTING_SECONDS = 120;

typedef enum { NOTICE_FAILURE, NOTICE_DISMISSAL, NOTICE_ROLL_CALL, NOTICE_ANSWER } NoticeKind;

typedef struct {
    NoticeKind kind;
    bool is_waiting;
    double idle_seconds;
    Error error;
} Notice;

// A rank that cannot be reached is found by its silence.
static void tell_all(const Watch *w, const Notice *notice) {
    for (int rank = 0; rank < w->place.count; rank++)
        if (rank != w->place.rank)
            w->mpi->send(notice, sizeof *notice, rank);
}

static void note_failure(Watch *w, const Error *error) {
    w->failed = true;
    w->failed_at = clock_seconds();
    w->failure = *error;
}

static void declare_failure(Watch *w, const Error *error) {
    note_failure(w, error);
    w->failed_here = true;
    tell_all(w, &(Notice){NOTICE_FAILURE, .error = *error});
}

void watch_fail(Watch *w, const Error *error) {
    if (w->failed)
        return;
    Error named = *error;
    char host[HOST_NAME_MAX + 1] = "";
    if (w->place.rank != 0 && gethostname(host, sizeof host - 1) == 0)
        error_prefix(&named, "rank %d, on %s", w->place.rank, host);
    declare_failure(w, &named);
}

void watch_dismiss(Watch *w, const Error *error) {
    w->failure = *error;
    log_status_line("");
    log_error(error->message);
    w->dismissed = true;
    tell_all(w, &(Notice){NOTICE_DISMISSAL, .error = *error});
}

static void read_notice(Watch *w, const Notice *notice, int from, bool is_waiting) {
    double now = clock_seconds();
    if (notice->kind == NOTICE_ROLL_CALL) {
        w->mpi->send(&(Notice){NOTICE_ANSWER, is_waiting, .idle_seconds = now - w->active_at}, sizeof *notice,
                     from);
    } else if (notice->kind == NOTICE_ANSWER) {
        w->active_at = fmax(w->active_at, w->roll_called_at - notice->idle_seconds);
        if (w->answers)
            w->answers[from] = (RollAnswer){true, notice->is_waiting};
    } else if (!w->failed || notice->kind == NOTICE_DISMISSAL) {
        note_failure(w, &notice->error);
        w->dismissed = notice->kind == NOTICE_DISMISSAL;
    }
}

// "rank 2" or "ranks 2, 5", of those whose answer is as given; NULL for none. `*count` is how many.
static char *name_ranks(const Watch *w, bool answered, int *count) {
    enum { MOST_NAMED = 8 };
    AUTO_FREE char *list = NULL;
    *count = 0;
    for (int rank = 0; rank < w->place.count; rank++) {
        if (w->answers[rank].answered != answered || w->answers[rank].is_waiting)
            continue;
        if (++*count <= MOST_NAMED)
            string_append(&list, "%s%d", list ? ", " : "", rank);
    }
    return list ? string_format("rank%s %s%s", *count > 1 ? "s" : "", list,
                                *count > MOST_NAMED ? " and more" : "")
                : NULL;
}

static void declare_stall(Watch *w, double seconds) {
    int silent_count, stuck_count;
    AUTO_FREE char *silent = name_ranks(w, false, &silent_count), *stuck = name_ranks(w, true, &stuck_count);
    AUTO_FREE char *cause = silent ? string_format("%s gave no answer", silent)
                            : stuck && stuck_count < w->place.count
                                ? string_format("the others are waiting for %s", stuck)
                                : string_copy("all of them are waiting");
    Error error;
    if (w->connecting_advice)
        error_set(&error, STATUS_FAILED, "the ranks' first all-reduce did not finish in %.0f s, and %s; %s",
                  seconds, cause, w->connecting_advice);
    else
        error_set(
            &error, STATUS_FAILED,
            "no rank has done any work for %.0f s, and %s; check the hosts, their GPUs and disks, and run "
            "the same command to go on from the last checkpoint, with a larger --rank-timeout if a "
            "disk is that slow",
            seconds, cause);
    declare_failure(w, &error);
}

static void end_roll_call(Watch *w) {
    free(w->answers);
    w->answers = NULL;
}

static void look_for_stall(Watch *w, bool is_waiting) {
    double now = clock_seconds();
    double limit = w->connecting_advice ? fmin(w->timeout, CONNECTING_SECONDS) : w->timeout;
    if (now - w->active_at < limit) {
        end_roll_call(w);
    } else if (!w->answers) {
        w->answers = NEW(RollAnswer, w->place.count);
        w->answers[w->place.rank] = (RollAnswer){true, is_waiting};
        w->roll_called_at = now;
        tell_all(w, &(Notice){.kind = NOTICE_ROLL_CALL});
    } else if (now - w->roll_called_at > ANSWER_SECONDS) {
        int lowest = 0;
        while (!w->answers[lowest].answered)
            lowest++;
        if (lowest == w->place.rank)
            declare_stall(w, limit);
        end_roll_call(w);
    }
}

// For a main thread that is stuck, as in a GPU's collective that can never finish. Ending the process ends
// its GPU's work too.
static void end_if_overdue(Watch *w) {
    int graces = w->place.rank == 0 || w->dismissed ? 1 : w->failed_here ? 2 : 3;
    if (clock_seconds() - w->failed_at < graces * fmin(GRACE_SECONDS, w->timeout))
        return;
    if (!w->dismissed)
        watch_dismiss(w, &w->failure);
    w->mpi->abort((int)w->failure.status);
    _exit((int)w->failure.status);
}

void watch_poll(Watch *w, bool is_waiting) {
    if (activity_count() != w->activity) {
        w->activity = activity_count();
        w->active_at = clock_seconds();
    }
    Notice notice;
    for (int from; w->mpi->receive(&notice, sizeof notice, &from) == 0 && from >= 0;)
        read_notice(w, &notice, from, is_waiting);
    if (w->failed)
        end_if_overdue(w);
    else
        look_for_stall(w, is_waiting);
}
