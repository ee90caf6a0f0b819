// What a run and its validator keep, through to the page and the event file that are made of it.
#include "base/files.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/run_folder.h"
#include "report/publish.h"
#include "train/output/metrics_log.h"

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {
        "checkpoint-2/checkpoint.json", "run.json",      "status.json", "metrics.jsonl",
        "validation/.record.json",      RUN_IMAGES_FILE, NULL};
    fuzz_unpack(data, size, names);
    fuzz_write("validation/step-0/a.png", "", 0);
    Error error = {0};
    Checkpoint checkpoint;
    fuzz_check(checkpoint_open("checkpoint-2", &checkpoint, &error), &error);
    checkpoint_close(&checkpoint);
    RunImages images = {0};
    if (path_exists(RUN_IMAGES_FILE)) // without it, they would be looked for in a cache
        fuzz_check(run_images_load(".", NULL, &images, &error), &error);
    run_images_release(&images);
    (void)metrics_log_finished_step(".");
    ResultsIndex index = {0};
    fuzz_require(!results_index_open(&index, ".", &error) || report_publish(&index, 1, &(int64_t){0}, &error),
                 "no record of ours stops the report");
    results_index_close(&index);
    return 0;
}
