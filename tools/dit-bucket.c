#include "cli/tool.h"
#include "commands/later_stages.h"
#include "dataset/bucket_job.h"
#include "dataset/sources/subset_list.h"

#define FIELD(name) offsetof(BucketJob, name)

static const Option regularization_options[] = {
    {"reg-data-dir", OPTION_PATH, FIELD(regularization_folder), .value_name = "DIR",
     .help = "images of the subject's class, whose loss dit-train weights by --prior-loss-weight"},
    {"class-prompt", OPTION_STRING, FIELD(class_prompt), .value_name = "TEXT",
     .help = "the caption of those that have none"},
    {"num-class-images", OPTION_INT, FIELD(class_images), .help = "use at most this many of them"},
    {"reg-balance", OPTION_ENUM, FIELD(balance), "fill",
     "fill repeats them to match the other images; trim also drops a surplus; both repeats whichever are "
     "fewer",
     .choices = BALANCE_NAMES},
    {0}};

static const Option list_options[] = {
    {"append", OPTION_FLAG, FIELD(append),
     .help =
         "add to the cache's samples, with their resolutions, bucket rules and trigger word unless given"},
    {"strict", OPTION_FLAG, FIELD(strict), .help = "fail if any file is left out"},
    {"preview", OPTION_PATH, FIELD(preview), .is_output = true, .value_name = "DIR",
     .help = "write each crop as ID.png, with exactly the pixels that the VAE gets"},
    {0}};

static const Tool tool = {
    .name = "dit-bucket",
    .summary = "Lists images and captions in the cache, each with its bucket and crop.",
    .example =
        "dit-bucket photos/ --cache ./cache --resolution 1024 --instance-prompt \"a photo of sks bear\"",
    .notes = "Next: dit-vae-encode and dit-text-encode.",
    .settles_options = true,
    .find_faults = subset_list_find_faults,
    .later = &later_stages,
    .everyday = "sources|cache|resolution|instance-prompt|trigger-word|repeats|config",
    .groups = {{"Images", subset_image_options, FIELD(subset)},
               {"Captions", subset_caption_options, FIELD(subset)},
               {"Buckets", subset_bucket_options, FIELD(subset)},
               {"Regularisation", regularization_options, 0},
               {"The list", list_options, 0},
               {"Common", common_options, FIELD(common)}}};

static bool run(void *job, Options *options, Error *error) {
    return bucket_job_run(job, options, error);
}

int main(int argc, char **argv) {
    BucketJob job = {0};
    return tool_main(&tool, argc, argv, &job, run);
}
