// The main of every tool.
//
//     static bool run(void *settings, Options *options, Error *error) { ... }
//
//     int main(int argc, char **argv) {
//         Settings settings = {0};
//         return tool_main(&tool, argc, argv, &settings, run);
//     }
#pragma once

#include "cli/options.h"

#define DIT_VERSION "0.1.0"

typedef bool (*ToolFunction)(void *settings, Options *options, Error *error);

// Parses, answers --help and --version, applies --quiet and --json to base/log.h, and calls `run`. Prints a
// failure as "tool: message" and returns the exit status. A reader that closes standard output early does not
// interrupt the work; any other failure to write results makes the status 1.
int tool_main(const Tool *tool, int argc, char **argv, void *settings, ToolFunction run);
// The same, but it leaves the failure to the caller.
bool tool_run(const Tool *tool, int argc, char **argv, void *settings, ToolFunction run, Error *error);
// Its check that the results were written, for a child process that does not return to it.
bool tool_check_output(Error *error);

bool tool_may_overwrite(void); // whether --overwrite was given

// After this call, the first SIGINT, SIGTERM or SIGHUP only sets a flag, so that the caller can save its work
// and fail with STATUS_TRY_AGAIN. A second SIGINT ends the process at once. On a terminal, each
// SIGINT is answered.
void tool_catch_stop_signals(void);
bool tool_stop_requested(void);

// After this call, SIGUSR1 asks for a save, and SIGUSR2 for a stop. A launcher passes both on to its ranks,
// whereas it follows SIGTERM with a kill.
void tool_catch_save_signals(void);
// True once for each SIGUSR1.
bool tool_take_save_request(void);
