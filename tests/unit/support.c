#include "base/files.h"
#include "base/memory.h"

#include "tests/unit/support.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

void end_test(const char *message, const char *file, int line) {
    _assert_true(false, message, file, line);
    abort();
}

void check_refused(bool ok, const Error *error, const char *part, const char *file, int line) {
    _assert_true(!ok, "the call should have failed", file, line);
    check_contains(error->message, part, file, line);
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (!strstr(text, part))
        _assert_string_equal(text, part, file, line);
}

void check_text(char *text, const char *expected, const char *file, int line) {
    _assert_string_equal(text, expected, file, line);
    free(text);
}

const char *source_root(void) {
    static char root[PATH_MAX];
    if (!root[0])
        assert_non_null(getcwd(root, sizeof root));
    return root;
}

int scratch_enter(void **state) {
    source_root();
    const char *parent = getenv("TMPDIR");
    char *path = path_join(parent ? parent : "/tmp", "dit-test-XXXXXX");
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

int scratch_leave(void **state) {
    Error error;
    bool ok = chdir(source_root()) == 0 && path_remove_tree(*state, &error);
    free(*state);
    return ok ? 0 : -1;
}

void put_bytes(const char *path, const void *data, int64_t bytes) {
    Error error;
    char *parent = path_directory(path);
    assert_ok(directory_create(parent, &error));
    free(parent);
    assert_ok(file_write_atomic(path, data, bytes, &error));
}

void put_text(const char *path, const char *text) {
    put_bytes(path, text, (int64_t)strlen(text));
}

char *get_text(const char *path) {
    Error error;
    char *text;
    assert_ok(file_read(path, 64 * MIB, &text, NULL, &error));
    return text;
}
