#include "base/files.h"
#include "base/memory.h"

#include "tests/unit/support.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static Error error;

static size_t entries_here(void) {
    glob_t found;
    assert_int_equal(glob("*", GLOB_PERIOD, NULL, &found), 0);
    size_t count = found.gl_pathc - 2;
    globfree(&found);
    return count;
}

static void paths_are_split_and_joined(void **state) {
    (void)state;
    assert_text(path_join("a", "b"), "a/b");
    assert_text(path_join("a/", "b"), "a/b");
    assert_text(path_join("a", "/b"), "/b");
    assert_text(path_join("", "b"), "b");
    assert_text(path_directory("a/b/"), "a");
    assert_text(path_directory("/a"), "/");
    assert_text(path_directory("a"), ".");
    assert_string_equal(path_name("a/b.png"), "b.png");
    assert_true(path_has_suffix("A.JPG", ".jpg"));
    assert_false(path_has_suffix("g", ".jpg"));
}

static void absolute_paths_keep_links_until_dots_leave_them(void **state) {
    (void)state;
    assert_text(path_absolute("/no/./such//x/../place/"), "/no/such/place");
    assert_text(path_absolute("/.."), "/");
    put_text("deep/er/file", "");
    assert_int_equal(symlink("deep/er", "link"), 0);
    char *here = getcwd(NULL, 0), *kept = path_join(here, "link/file"), *left = path_join(here, "deep/x");
    assert_text(path_absolute("link/file"), kept);
    assert_text(path_absolute("link/../x"), left);
    free(left);
    free(kept);
    free(here);
}

static void folders_are_made_and_removed_without_following_links(void **state) {
    (void)state;
    put_text("kept/file", "x");
    assert_ok(directory_create("a/b/c/", &error));
    assert_ok(directory_create("a/b", &error));
    assert_refused(directory_create("kept/file/d", &error), "kept/file is not a folder");
    assert_int_equal(symlink("../../kept", "a/b/link"), 0);
    assert_ok(path_remove_tree("a", &error));
    assert_ok(path_remove_tree("a", &error));
    assert_false(path_exists("a"));
    assert_true(path_is_file("kept/file"));
}

static void reading_keeps_to_its_limit(void **state) {
    (void)state;
    char *data, part[4];
    int64_t bytes;
    int fd;
    put_text("five", "12345");
    assert_ok(file_read("five", 5, &data, &bytes, &error));
    assert_int_equal(bytes, 5);
    assert_text(data, "12345");
    assert_refused(file_read("five", 4, &data, &bytes, &error), "five is larger than the limit");
    assert_refused(file_read("/dev/zero", MIB, &data, &bytes, &error), "larger than the limit of 1.0 MiB");
    assert_refused(file_read("absent", 5, &data, &bytes, &error), "cannot read absent: No such file");
    assert_ok(file_open("five", &fd, NULL, &error));
    assert_ok(file_read_at(fd, "five", part, 4, 1, &error));
    assert_memory_equal(part, "2345", 4);
    assert_refused(file_read_at(fd, "five", part, 4, 2, &error), "five is cut short");
    close(fd);
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused(file_open("pipe", &fd, NULL, &error), "pipe is not a regular file");
    assert_refused(file_write_atomic("pipe", "x", 1, &error), "not a regular file");
}

static void a_file_changes_only_when_committed(void **state) {
    (void)state;
    put_text("file", "old");
    for (int commit = 0; commit < 2; commit++) {
        AtomicFile file;
        assert_ok(atomic_file_open(&file, "file", &error) && atomic_file_write(&file, "new", 3, &error));
        assert_text(get_text("file"), "old");
        if (commit)
            assert_ok(atomic_file_commit(&file, &error));
        atomic_file_close(&file);
        assert_text(get_text("file"), commit ? "new" : "old");
        assert_int_equal(entries_here(), 1);
    }
}

static void a_full_disk_leaves_the_old_file(void **state) {
    (void)state;
    put_text("file", "old");
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max});
    bool ok = file_write_atomic("file", "too long", 8, &error);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_refused(ok, "cannot write file: File too large; free some space");
    assert_text(get_text("file"), "old");
    assert_int_equal(entries_here(), 1);
}

static void a_lock_has_one_holder(void **state) {
    (void)state;
    int first, second;
    assert_ok(file_lock("lock", false, &first, &error) && file_lock("lock", false, &second, &error));
    assert_true(first >= 0);
    assert_int_equal(second, -1);
    file_unlock(first);
    assert_ok(file_lock("lock", false, &second, &error));
    assert_true(second >= 0);
    file_unlock(second);
}

static void touching_changes_the_time_alone(void **state) {
    (void)state;
    struct stat status;
    put_text("stamp", "kept");
    assert_int_equal(utimensat(AT_FDCWD, "stamp", (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
    assert_ok(file_touch("stamp", &error) && file_touch("new", &error));
    assert_int_equal(stat("stamp", &status), 0);
    assert_true(status.st_mtime > 1);
    assert_text(get_text("stamp"), "kept");
    assert_true(path_is_file("new"));
    assert_true(disk_free_bytes("not/made/yet") > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(paths_are_split_and_joined),
                                       scratch_test(absolute_paths_keep_links_until_dots_leave_them),
                                       scratch_test(folders_are_made_and_removed_without_following_links),
                                       scratch_test(reading_keeps_to_its_limit),
                                       scratch_test(a_file_changes_only_when_committed),
                                       scratch_test(a_full_disk_leaves_the_old_file),
                                       scratch_test(a_lock_has_one_holder),
                                       scratch_test(touching_changes_the_time_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
