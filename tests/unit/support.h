// What unit tests share: cmocka, checks of calls that take an Error, and a folder to work in.
#pragma once

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

// cmocka has a fail() of its own.
#undef fail
#include <cmocka.h>

// Both expect an Error named `error` in scope.
#define assert_ok(call) ((call) ? (void)0 : end_test(error.message, __FILE__, __LINE__))
#define assert_refused(call, part) check_refused(call, &error, part, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
// Compares a string, and frees it.
#define assert_text(text, expected) check_text(text, expected, __FILE__, __LINE__)

_Noreturn void end_test(const char *message, const char *file, int line);
void check_refused(bool ok, const Error *error, const char *part, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);
void check_text(char *text, const char *expected, const char *file, int line);

// A test that runs inside a new, empty folder, which is removed afterwards.
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);

// Where the program was started: the root of the source tree.
const char *source_root(void);

// Both create the folders above the file.
void put_bytes(const char *path, const void *data, int64_t bytes);
void put_text(const char *path, const char *text);
char *get_text(const char *path);
