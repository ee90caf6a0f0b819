// The record of which files in a run's folder dit wrote, by their content, so that a file which a user has
// put in their place is told apart. Names are paths within the folder. Only the holder of its lock may write.
#pragma once

#include "base/error.h"

#include <jansson.h>

typedef struct {
    const char *folder;
    json_t *files;    // name: {hash: what it was made from}
    json_t *adopted;  // names that count as dit's, and get their hash when the record is saved
    bool is_recorded; // false for a run that keeps no record, whose files have to be adopted
    bool has_changed_a_file;
} Written;

Written written_open(const char *folder); // `folder` outlives it
void written_close(Written *written);     // accepts a zeroed one
bool written_save(Written *written, Error *error);

// If dit wrote the file that is there, what it was made from, which may be "". Otherwise NULL. It reads the
// file.
const char *written_source(const Written *written, const char *name);
void written_adopt(Written *written, const char *name);

// Records the file at run_partial_path, and renames it to `name`. With a `source`, the earlier contents of
// that name stay known, so that one which comes back is seen to be stale. Without, it would be the user's
// choice.
bool written_commit(Written *written, const char *name, const char *source, Error *error);
// For a file of dit's that is up to date: forgets the earlier contents, which a kill may have left on record.
bool written_settle(Written *written, const char *name, Error *error);

// Whether a small file is absent, or dit's and no input; and writing one, unless it has this text.
bool written_may_replace(const Written *written, const char *name);
bool written_put_text(Written *written, const char *name, const char *text, Error *error);
