#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/checkpoint_folder.h"
#include "checkpoint/run_folder.h"

#include "tests/unit/support.h"

static Error error;

// Returns how many the folder then holds.
static int64_t add_checkpoint(int64_t step) {
    char *path = run_checkpoint_path("run", step);
    assert_ok(directory_create(path, &error));
    char *record = path_join(path, CHECKPOINT_RECORD_FILE);
    static const char text[] = "{\"format\": \"" CHECKPOINT_FORMAT "\"}";
    assert_ok(file_write_atomic(record, text, sizeof text - 1, &error));
    free(record);
    free(path);
    SavedList list = run_list_checkpoints("run");
    int64_t count = list.count;
    saved_list_release(&list);
    return count;
}

static void check_growth(int64_t held, int64_t saves, int64_t keep) {
    assert_ok(path_remove_tree("run", &error));
    for (int64_t step = 1; step <= held; step++)
        add_checkpoint(step);
    int64_t expected = checkpoint_growth("run", held, saves, keep), most = held;
    for (int64_t step = held + 1; step <= held + saves; step++) {
        most = max_i64(most, add_checkpoint(step));
        if (keep)
            assert_ok(checkpoint_prune("run", step - 1, step, keep, &error));
    }
    assert_int_equal(expected, most - held);
}

static void growth_is_what_saving_and_pruning_add(void **state) {
    (void)state;
    for (int held = 0; held <= 3; held++)
        for (int keep = 0; keep <= 2; keep++)
            for (int saves = 1; saves <= 4; saves += 3)
                check_growth(held, saves, keep);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(growth_is_what_saving_and_pruning_add)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
