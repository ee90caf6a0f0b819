// The manifest of a run's folder: the hash of each file that dit wrote there, so that a file which the user
// has put in its place is never replaced. Names are paths within the folder. Only the holder of the folder's
// lock may write.
#pragma once

#include "base/error.h"

#include <jansson.h>

#define MODEL_CARD_FILE "README.md"
#define MODEL_CARD_SPARE_FILE "model-card.md" // when README.md is the user's

typedef struct {
    const char *folder;
    json_t *files;   // name: {hash: source}, where the source says what those contents were made from
    json_t *adopted; // names that count as dit's, and get their hash when the manifest is saved
    bool exists;     // false in a new folder, and in a run of the first release, which kept no manifest
    bool has_changed_a_file;
} Manifest;

Manifest manifest_open(const char *folder); // `folder` outlives it
void manifest_close(Manifest *manifest);    // accepts a zeroed one
bool manifest_save(Manifest *manifest, Error *error);

// If dit wrote the file that is there now, its source, which may be "". Otherwise NULL. Reads the whole file.
const char *manifest_source(const Manifest *manifest, const char *name);
void manifest_adopt(Manifest *manifest, const char *name);
void manifest_adopt_cards(Manifest *manifest); // those of the first release, which are known by a mark

// Records the file at run_partial_path, and renames it to `name`. With a `source`, the name's earlier hashes
// are kept, so an old file that comes back is known as dit's and out of date. Without one they are dropped,
// so such a file counts as the user's.
bool manifest_commit(Manifest *manifest, const char *name, const char *source, Error *error);
// For a file of dit's that is up to date: drops the earlier hashes that a kill during a commit may have left.
bool manifest_drop_old_hashes(Manifest *manifest, const char *name, Error *error);

// Whether a small file is absent, or is dit's and no input of this command.
bool manifest_may_replace(const Manifest *manifest, const char *name);
// Writes a small file, unless it has this text already.
bool manifest_put_text(Manifest *manifest, const char *name, const char *text, Error *error);
