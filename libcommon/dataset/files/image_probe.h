// Opens the files that a scan found, on all cores: is each an undamaged image, how large, and with what hash.
// The cache remembers the answers, so a second run opens only the files that changed.
#pragma once

#include "base/hash_map.h"
#include "cache-format/known_files.h"
#include "dataset/files/scan.h"

#define STOPPED_MESSAGE "stopped by a signal, with the cache unchanged; run it again"

// A file that is no image and has no `problem` is of no interest, as a video is.
typedef struct {
    const char *shown, *path; // its FoundFile's
    char *problem;
    bool is_image;
} ProbedFile;

// It starts zeroed.
typedef struct {
    ProbedFile *files;
    KnownFile *records; // for each file, in the form that the cache remembers
    int64_t count;
    int64_t decoded; // images that the cache did not know
    HashMap by_path; // indices into `files`
} ImageProbe;

// Queues the file, and returns its index. One that is added twice is opened once.
int64_t image_probe_add(ImageProbe *probe, const FoundFile *file);

typedef struct {
    int decoding;
    int io; // for work that mostly waits for the disk
} ThreadCounts;

// `cache` may be NULL. It fails only if the cache does, or on a stop signal.
bool image_probe_run(ImageProbe *probe, Cache *cache, ThreadCounts threads, Error *error);
void image_probe_free(ImageProbe *probe);

// Of an image, after image_probe_run.
static inline const FileFacts *image_probe_facts(const ImageProbe *probe, int64_t index) {
    return &probe->records[index].facts;
}

// Whether one is the other at another size, which may be off by the rounding of a side.
bool images_have_one_shape(const FileFacts *a, const FileFacts *b);
