// The files of each subset, with what goes with them: repeats, captions and masks.
//
//     entries_find(&entries, &subsets, error);
//     survey_files(&entries.survey, cache, threads, error);
//     entries_complete(&entries, threads.waiting, error);
#pragma once

#include "dataset/captions/caption.h"
#include "dataset/files/image_probe.h"
#include "dataset/sources/subset_list.h"

enum { NO_MASK = -1 };

// What OneTrainer puts in place of an image's extension, to name its mask and its conditioning image.
#define MASK_LABEL "-masklabel.png"
#define CONDITION_LABEL "-condlabel.png"

// A file as one subset uses it. With `found.problem` it is left out.
typedef struct {
    FoundFile found;
    const Subset *subset;
    int64_t file, mask; // places in the survey; an image whose opacity is its mask has the same in both
    int repeats;
    char *folder_caption; // from a kohya folder; or NULL
    Caption caption;
    bool unused; // it is sound, and a setting passes over it
} Entry;

// It starts zeroed, and is to be freed even after a failure.
typedef struct {
    Entry *items; // subset by subset
    int64_t count;
    Survey survey;
    bool **may_give_nothing; // for each subset, that of its FoundFiles
    int64_t subset_count;
    HashMap labels;      // a set of OneTrainer's files, which are never samples
    char *unused_labels; // the source of the first such mask in a subset with no --mask-dir; or NULL
} Entries;

// The folders of masks and regularisation images are not searched for other subsets.
bool entries_find(Entries *entries, const SubsetList *subsets, Error *error);

// Forgets the files that are no pictures, and reads the captions of the rest. It fails, after naming each, on
// captions in another encoding and on unreadable tables that an image needs.
bool entries_complete(Entries *entries, int threads, Error *error);
void entries_free(Entries *entries);

static inline bool entry_is_used(const Entry *entry) {
    return !entry->found.problem && !entry->unused;
}

static inline const FileFacts *entry_facts(const Entries *entries, const Entry *entry) {
    return &entries->survey.known[entry->file].facts;
}

// entry_sources.c: fails if a source gave no image that is used.
bool entries_check_sources(const Entries *entries, const SubsetList *subsets, Error *error);

// The steps behind these, each for the `count` entries of one subset.

void entries_apply_kohya_folders(Entry *items, int64_t count);
bool entries_find_masks(Entry *items, int64_t count, Survey *survey, Error *error);
bool mask_folder_holds_images(const char *folder); // as OneTrainer's does
// Adds to the set `faults` a message for each file that is to stop the call.
void entries_read_captions(Entry *items, int64_t count, int threads, json_t *faults);
