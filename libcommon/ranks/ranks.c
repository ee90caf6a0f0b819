// Joining and leaving the job.
#include "ranks/ranks.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "ranks/launcher.h"
#include "ranks/messenger.h"

#include <sched.h>
#include <unistd.h>

static const double JOIN_SECONDS = 120, HEAD_START_SECONDS = 5;

const Option rank_options[] = {{"rank-timeout", OPTION_DOUBLE, 0, "600",
                                "end the job when no rank has done any work for this many seconds", .min = 1,
                                .max = 1e6},
                               {0}};

typedef struct {
    char host[256];
    cpu_set_t cores;
    bool is_pinned;
} Affinity;

// A core that N ranks may use counts as 1/N for each.
static int share_of_cores(const Affinity *affinities, const Affinity *own) {
    double share = 0;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, &own->cores))
            continue;
        int users = 0;
        for (const Affinity *other = affinities; other < affinities + ranks_place()->count; other++)
            users += CPU_ISSET(core, &other->cores) && strcmp(other->host, own->host) == 0;
        share += 1.0 / users;
    }
    int64_t cores = share > 0 ? (int64_t)(share + 1e-6) : system_cores() / ranks_place()->local_count;
    int quota = system_core_quota_under("/");
    return (int)max_i64(1, quota ? min_i64(cores, quota / ranks_place()->local_count) : cores);
}

static bool divide_cores(const Launcher *launcher, Error *error) {
    Affinity own, *affinities = NEW(Affinity, ranks_place()->count);
    memset(&own, 0, sizeof own);
    gethostname(own.host, sizeof own.host - 1);
    sched_getaffinity(0, sizeof own.cores, &own.cores);
    own.is_pinned = launcher_pinned_to_one_core();
    bool ok = ranks_gather(&own, sizeof own, affinities, error);
    int pinned = 0;
    while (pinned < ranks_place()->count && !affinities[pinned].is_pinned)
        pinned++;
    if (ok && pinned < ranks_place()->count)
        log_warning("%s pinned rank %d to one core, which all its threads then share; give %s %s",
                    launcher->name, pinned, launcher->name, launcher->more_cores);
    // Equal, because ranks wait for the slowest, and must make one plan.
    int64_t cores = ok ? share_of_cores(affinities, &own) : 0;
    ok = ok && ranks_least(&cores, 1, error);
    messenger_set_cores(ranks_place()->count > 1 ? (int)cores : 0);
    free(affinities);
    return ok;
}

bool ranks_join(Error *error) {
    Launcher launcher = launcher_find();
    if (!launcher.has_mpi)
        return launcher.count == 1 ||
               fail_usage(error,
                          "%s started %d copies, which cannot work together; use mpirun -np %d instead",
                          launcher.name, launcher.count, launcher.count);
    if (launcher.count > 1 && !messenger_start(launcher.name, JOIN_SECONDS, error))
        return false;
    if (ranks_place()->count == launcher.count)
        return divide_cores(&launcher, error);
    return fail(error,
                "%s started %d ranks, but MPI joined %d; use the mpirun of the MPI that built dit, or srun "
                "--mpi=pmix, or set DIT_ALONE=1 if they are separate jobs",
                launcher.name, launcher.count, ranks_place()->count);
}

void ranks_stay_apart(void) {
    log_mute(false);
}

int ranks_main(const Tool *tool, int argc, char **argv, void *settings, ToolFunction run) {
    log_mute(launcher_find().rank != 0);
    ranks_set_timeout(strtod(rank_options[0].initial, NULL));
    Error error;
    bool ok = tool_run(tool, argc, argv, settings, run, &error) && ranks_meet(&error);
    if (ranks_place()->count > 1 && !ok)
        return messenger_finish_failed(&error);
    if (messenger_is_running())
        messenger_finish();
    if (ok)
        return STATUS_DONE;
    // Before joining, all ranks nearly always fail alike, and the launcher ends the rest when rank 0 has.
    if (log_is_muted())
        clock_sleep(HEAD_START_SECONDS);
    log_error(error.message);
    return (int)error.status;
}
