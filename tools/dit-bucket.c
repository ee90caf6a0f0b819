#include "cli/tool.h"
#include "commands/tools.h"
#include "dataset/sources/subset_list.h"

static bool run(void *job, Options *options, Error *error) {
    return bucket_job_run(job, options, error);
}

int main(int argc, char **argv) {
    // Set here, so that the other tools do not link the code behind it.
    Tool tool = bucket_tool;
    tool.find_faults = subset_list_find_faults;
    return tool_main(&tool, argc, argv, &(BucketJob){0}, run);
}
