// Turns dit-bucket's sources into subsets: one for its folders and files, one for each entry of a dataset
// description, and one for its regularisation images.
#pragma once

#include "dataset/bucket_job.h"

// It starts zeroed, and is to be freed even after a failure.
typedef struct {
    Subset *items;           // after subset_normalize
    const Options **options; // for each: the options that hold its values
    int64_t count;
    Balance balance;
    json_t *training; // an object of the dit-train options that descriptions set
    Options **parsed; // the descriptions' entries' options, which the list owns
    int64_t parsed_count;
    Pool pool;
} SubsetList;

// For a description's entry, the command line wins, then the description, then --config, then the peer's
// default. The job outlives the list.
bool subset_list_make(SubsetList *list, const BucketJob *job, const Options *options, Error *error);
// Gives options_fault the faults of the descriptions among a BucketJob's sources.
void subset_list_find_faults(void *job, Options *options);
void subset_list_free(SubsetList *list);
