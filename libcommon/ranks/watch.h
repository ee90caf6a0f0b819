// The watchdog: how one rank's failure, or a stall, ends the whole job with one message.
//
// A rank that fails tells all others. Rank 0 prints the failure when its main thread has cleaned up, and then
// dismisses the rest. If it has not done so in time, the rank that failed prints instead, and aborts the job.
//
// A rank that has done no work for the timeout pings the others (a roll call). If any rank has worked since,
// it waits on. Otherwise the lowest rank that still answers declares the stall.
#pragma once

#include "ranks/mpi/module.h"

typedef struct {
    bool answered, is_waiting;
} RollAnswer;

// It has no lock of its own: the messenger's mutex guards it.
typedef struct {
    const MpiModule *mpi;
    RankPlace place;
    double timeout;
    const char *connecting_advice; // NULL but while the devices connect

    int64_t activity;
    double active_at; // the latest work that it knows of, on any rank
    double roll_called_at;
    RollAnswer *answers; // NULL but during a roll call

    bool failed, failed_here, dismissed;
    double failed_at;
    Error failure;
} Watch;

// Reads the other ranks' messages, and acts on the time. It may end the process. `is_waiting` says that this
// rank is in an exchange, and so is not the one at fault.
void watch_poll(Watch *watch, bool is_waiting);

void watch_fail(Watch *watch, const Error *error);
// For rank 0: prints the error and lets the others go.
void watch_dismiss(Watch *watch, const Error *error);
