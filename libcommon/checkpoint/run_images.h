// Which images a run has trained on, through every resume, and which it holds out. An image is known by
// Sample.content, so its path, crop and caption do not matter. The run's folder and each checkpoint keep the
// record, which therefore outlives the cache's sample lists.
//
//     RunImages images;
//     bool ok = run_images_load(run_folder, cache, &images, error);
//     bool may_measure = ok && run_images_holds_out(&images, sample->content);
//     run_images_release(&images);
#pragma once

#include "cache-format/samples.h"

// Sorted, without repeats.
typedef struct {
    Hash *items;
    int64_t count;
} ImageSet;

typedef struct {
    ImageSet trained, held_out; // no image is in both
    bool has_unknown;           // it also trained on a list that is lost, so nothing counts as held out
} RunImages;

// `folder` is a run's or a checkpoint's. One without the record takes it from the sample lists that its
// settings and those of its checkpoints name, which are looked for in `cache`. Release it even after a
// failure.
bool run_images_load(const char *folder, Cache *cache, RunImages *images, Error *error);
void run_images_release(RunImages *images); // accepts a zeroed one

bool run_images_has_trained(const RunImages *images, Hash content);
bool run_images_holds_out(const RunImages *images, Hash content);

// Adds a list that the run trains on from here. `images` may be zeroed.
void run_images_add(RunImages *images, const SampleList *list);
// If `path` is a run's folder or an adapter or model in one, adds what that run is known to have trained on.
// `path` may be NULL.
bool run_images_add_origin(RunImages *images, const char *path, Cache *cache, Error *error);
bool run_images_save(const RunImages *images, const char *folder, Error *error);
