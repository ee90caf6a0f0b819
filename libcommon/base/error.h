// Errors travel up, and only a tool's main prints them.
//
//     if (size < needed)
//         return fail(error, "%s is cut short; download it again", path);
//
// A function that can fail returns bool and takes an Error last. The message is one line that names the
// file or flag, the cause and the remedy.
#pragma once

#include <stdbool.h>

typedef enum { STATUS_DONE = 0, STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_TRY_AGAIN = 75 } ExitStatus;

typedef struct {
    ExitStatus status;
    char message[2048];
} Error;

void error_set(Error *error, ExitStatus status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Puts "CONTEXT: " before the message, and keeps the status.
void error_prefix(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Macros, so that compilers and analysers see the false.
#define fail(error, ...) (error_set(error, STATUS_FAILED, __VA_ARGS__), false)
#define fail_usage(error, ...) (error_set(error, STATUS_USAGE, __VA_ARGS__), false)
#define fail_try_again(error, ...) (error_set(error, STATUS_TRY_AGAIN, __VA_ARGS__), false)
#define fail_within(error, ...) (error_prefix(error, __VA_ARGS__), false)
