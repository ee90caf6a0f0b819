// Joining and leaving the job that a launcher started.
#include "ranks/ranks.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "ranks/messenger.h"

#include <sched.h>
#include <unistd.h>

static const double JOIN_SECONDS = 120, HEAD_START_SECONDS = 5;

const Option rank_options[] = {{"rank-timeout", OPTION_DOUBLE, 0, "600",
                                "end the job when no rank has done any work for this many seconds", .min = 1,
                                .max = 1e6},
                               {0}};

// What a launcher tells a process through its environment, which is known before MPI is loaded.
typedef struct {
    const char *name;
    const char *sign, *rank, *count; // variables
    const char *more_cores; // its flag that gives a rank more than one core; NULL if it cannot start MPI
} Launcher;

// mpirun is first, since it may run inside a Slurm job. A batch script has SLURM_NTASKS too, and only a task
// of srun has the step's count.
static const Launcher launchers[] = {
    {"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "--bind-to none"},
    {"mpiexec", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "--bind-to none"},
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", NULL},
    {"srun", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "--cpus-per-task"}};

// -1 if it is not set to a number.
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits >= 1 && digits <= 6 && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

// NULL if the process was started directly, or with DIT_ALONE=1.
static const Launcher *find_launcher(void) {
    for (int i = 0; i < COUNT_OF(launchers) && number_in("DIT_ALONE") < 1; i++) {
        int rank = number_in(launchers[i].rank);
        if (getenv(launchers[i].sign) && rank >= 0 && rank < number_in(launchers[i].count))
            return &launchers[i];
    }
    return NULL;
}

// The hardware threads of the core that runs this, from a mask in hexadecimal.
static int threads_of_a_core(void) {
    AUTO_FREE char *path =
        string_format("/sys/devices/system/cpu/cpu%d/topology/thread_siblings", sched_getcpu());
    AUTO_FREE char *mask = NULL;
    file_read(path, MIB, &mask, NULL, &(Error){0});
    int threads = 0;
    for (char *rest = mask; rest;)
        threads += __builtin_popcountl(strtoul(strsep(&rest, ","), NULL, 16));
    return threads ? threads : 1;
}

typedef struct {
    char host[256];
    cpu_set_t cores;
    bool is_pinned; // to one core, of a host that has more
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
    Affinity own;
    AUTO_FREE Affinity *affinities = NEW(Affinity, ranks_place()->count);
    memset(&own, 0, sizeof own);
    gethostname(own.host, sizeof own.host - 1);
    own.is_pinned = sched_getaffinity(0, sizeof own.cores, &own.cores) == 0 &&
                    CPU_COUNT(&own.cores) <= threads_of_a_core() &&
                    CPU_COUNT(&own.cores) < sysconf(_SC_NPROCESSORS_ONLN);
    if (!ranks_gather(&own, sizeof own, affinities, error))
        return false;
    int pinned = 0;
    while (pinned < ranks_place()->count && !affinities[pinned].is_pinned)
        pinned++;
    if (pinned < ranks_place()->count)
        log_warning("%s pinned rank %d to one core, which all its threads then share; give %s %s",
                    launcher->name, pinned, launcher->name, launcher->more_cores);
    // Equal, because ranks wait for the slowest, and must make one plan.
    int64_t cores = share_of_cores(affinities, &own);
    bool ok = ranks_least(&cores, 1, error);
    messenger_set_cores(ranks_place()->count > 1 ? (int)cores : 0);
    return ok;
}

bool ranks_join(Error *error) {
    const Launcher *launcher = find_launcher();
    if (!launcher)
        return true;
    int count = number_in(launcher->count);
    if (!launcher->more_cores)
        return count == 1 ||
               fail_usage(error,
                          "%s started %d copies, which cannot work together; use mpirun -np %d instead",
                          launcher->name, count, count);
    if (count > 1 && !messenger_start(launcher->name, JOIN_SECONDS, error))
        return false;
    if (ranks_place()->count == count)
        return divide_cores(launcher, error);
    return fail(error,
                "%s started %d ranks, but MPI joined %d; use the mpirun of the MPI that built dit, or srun "
                "--mpi=pmix, or set DIT_ALONE=1 if they are separate jobs",
                launcher->name, count, ranks_place()->count);
}

void ranks_stay_apart(void) {
    log_mute(false);
}

int ranks_main(const Tool *tool, int argc, char **argv, void *settings, ToolFunction run) {
    const Launcher *launcher = find_launcher();
    log_mute(launcher && number_in(launcher->rank) != 0);
    ranks_set_timeout(strtod(rank_options[0].initial, NULL));
    Error error;
    bool ok = tool_run(tool, argc, argv, settings, run, &error) && ranks_meet(&error);
    if (ranks_place()->count > 1 && !ok)
        return messenger_finish_failed(&error);
    messenger_finish();
    if (ok)
        return STATUS_DONE;
    // Before joining, all ranks nearly always fail alike, and the launcher ends the rest when rank 0 has.
    if (log_is_muted())
        clock_sleep(HEAD_START_SECONDS);
    log_error(error.message);
    return (int)error.status;
}
