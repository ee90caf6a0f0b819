#include "base/clock.h"
#include "cli/tool.h"
#include "validate/round.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const double POLL_SECONDS = 0.05;

typedef struct {
    RoundOutcome outcome;
    Error error;
    bool ok;
} Shared;

static bool wait_for(pid_t child, const Shared *shared, Error *error) {
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (tool_stop_requested())
            kill(child, SIGTERM);
        clock_sleep(POLL_SECONDS);
    }
    if (WIFSIGNALED(status))
        return fail(error, "the validating process was ended (%s); if memory ran out, lower --memory-budget",
                    strsignal(WTERMSIG(status)));
    if (!shared->ok)
        *error = shared->error;
    return shared->ok;
}

bool round_run_in_subprocess(const ValidateOptions *options, const TargetList *targets, RoundOutcome *outcome,
                             Error *error) {
    Shared *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return fail_try_again(error, "the host has no memory free; try again");
    shared->outcome = *outcome;
    error_set(&shared->error, STATUS_FAILED, "the validating process ended early; see its messages above");
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        shared->ok = round_run(options, targets, &shared->outcome, &shared->error) &&
                     tool_check_output(&shared->error);
        _exit(0);
    }
    bool ok = child > 0 ? wait_for(child, shared, error)
                        : fail_try_again(error, "cannot start a process: %s; try again", strerror(errno));
    *outcome = shared->outcome;
    munmap(shared, sizeof *shared);
    return ok;
}
