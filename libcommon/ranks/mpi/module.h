// All that libdit-mpi.so exports. MPI libraries differ in their binary interface, so only this module is
// compiled against mpi.h, and only a process that a launcher started loads it.
#pragma once

#include "ranks/ranks.h"

// In the exported name, so that a module from another version is not found.
#define MPI_MODULE_SYMBOL "dit_mpi_2"

// One thread makes all calls. Each returns 0 or MPI's error code.
typedef struct {
    int (*start)(RankPlace *place); // sets all but its cores
    int (*finish)(void);
    void (*abort)(int status);
    const char *(*describe)(int code);

    // Begins a collective, in place, of which one at a time is under way. A sum is of `count` floats. The
    // others are of bytes; for a gather, that many from each rank, which has filled its own part.
    int (*begin)(ExchangeKind kind, void *data, int count, int root);
    int (*test)(bool *done);

    // Messages beside the collectives. Neither call waits: the first copies, and the second sets `*from` to
    // -1 if nothing has come.
    int (*send)(const void *data, int bytes, int to);
    int (*receive)(void *data, int bytes, int *from);
} MpiModule;

__attribute__((visibility("default"))) extern const MpiModule mpi_module __asm__(MPI_MODULE_SYMBOL);
