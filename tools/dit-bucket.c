#include "base/tool.h"
#include "prepare/bucket_job.h"

static const Option image_options[] = {
    {"sources", OPTION_PATHS, offsetof(BucketJob, sources), .positional = true, .value_name = "SOURCE",
     .help = "a folder of PNG and JPEG images, an image, or - for a list of files on standard input"},
    {"append", OPTION_FLAG, offsetof(BucketJob, append),
     .help = "add to the cache's samples instead of replacing them"},
    {"repeats", OPTION_INT, offsetof(BucketJob, repeats), .initial = "1", .min = 1, .max = 1000000,
     .help = "times that each of these images comes in an epoch"},
    {"strict", OPTION_FLAG, offsetof(BucketJob, strict), .help = "fail if any file is left out"},
    {"preview", OPTION_PATH, offsetof(BucketJob, preview), .value_name = "DIR",
     .help = "write each crop as ID.png, with exactly the pixels that the VAE gets"},
    {0}};

static const Option caption_options[] = {
    {"instance-prompt", OPTION_STRING, offsetof(BucketJob, instance_prompt), .value_name = "TEXT",
     .help = "the caption of images that have no NAME.txt"},
    {"trigger-word", OPTION_STRING, offsetof(BucketJob, trigger_word), .value_name = "WORD",
     .help = "put before each caption that lacks it"},
    {0}};

static const Option bucket_options[] = {
    {"resolution", OPTION_INTS, offsetof(BucketJob, resolutions), .initial = "1024", .min = 16, .max = 4096,
     .help = "buckets have an area of at most N x N; each N gives a sample of each image"},
    {"bucket-reso-steps", OPTION_INT, offsetof(BucketJob, step_px), .initial = "64", .min = 16, .max = 4096,
     .help = "bucket sides are multiples of this, itself a multiple of 16"},
    {"minimum-image-size", OPTION_INT, offsetof(BucketJob, minimum_px), .initial = "64", .min = 0,
     .max = 65536, .help = "leave out images with a shorter side"},
    {"upscale", OPTION_FLAG, offsetof(BucketJob, upscale),
     .help = "enlarge small images instead of giving them smaller buckets"},
    {0}};

static const Tool tool = {
    .name = "dit-bucket",
    .summary = "Lists images and captions in the cache, each with its bucket and crop.",
    .example =
        "dit-bucket photos/ --cache ./cache --resolution 1024 --instance-prompt \"a photo of sks bear\"",
    .notes = "Next: dit-vae-encode and dit-text-encode.",
    .groups = {{"Images", image_options, 0},
               {"Captions", caption_options, 0},
               {"Buckets", bucket_options, 0},
               {"Common", common_options, offsetof(BucketJob, common)}}};

static bool run(void *job, const Options *options, Error *error) {
    (void)options;
    return bucket_job_run(job, error);
}

int main(int argc, char **argv) {
    BucketJob job = {0};
    return tool_main(&tool, argc, argv, &job, run);
}
