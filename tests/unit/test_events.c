#include "base/files.h"
#include "base/memory.h"
#include "report/events.h"
#include "tests/unit/support.h"

#include <glob.h>
#include <math.h>

// TensorBoard's own writer made it from the same figures, in tests/parity/validation.py.
#define EXPECTED "tests/parity/validation/events"

static void the_file_is_tensorboards_byte_for_byte(void **state) {
    (void)state;
    StepMetrics steps[] = {
        {1, 0.5, 1e-4, 2, 1e9}, {2, NAN, 1e-4, NAN, 1e9 + 1.5}, {300, 0.25, 0, 0.125, 1e9 + 3}};
    json_t *first = json_pack("{s:f}", "loss", 0.75), *last = json_pack("{s:f}", "loss", 0.625);
    Result results[] = {{.step = 0, .loss = first},
                        {.step = 2},
                        {.step = 300, .loss = last},
                        {.step = 300, .is_ema = true, .loss = first},
                        {.step = -1, .loss = first}};
    ResultsIndex index = {.folder = (char[]){"."}};
    History history = {&index, NULL, steps, COUNT_OF(steps), results, COUNT_OF(results), NULL};
    Error error;
    assert_ok(events_write(&history, &error));

    char *expected = path_join(source_root(), EXPECTED), *ours, *theirs;
    glob_t found;
    assert_int_equal(glob("*.tfevents.*", 0, NULL, &found), 0);
    int64_t our_bytes, their_bytes;
    assert_ok(file_read(found.gl_pathv[0], MIB, &ours, &our_bytes, &error));
    assert_ok(file_read(expected, MIB, &theirs, &their_bytes, &error));
    assert_int_equal(our_bytes, their_bytes);
    assert_memory_equal(ours, theirs, our_bytes);
    globfree(&found);
    free(expected);
    free(ours);
    free(theirs);
    json_decref(first);
    json_decref(last);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(the_file_is_tensorboards_byte_for_byte)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
