// Decides whether a path may be written or removed. Call it before the work, for every output that a user
// names and every file that goes into a folder that a user names.
//
//     bool ok = output_check(path, FILE_ADAPTER, error) && adapter_save(path, ...);
//
// An input (base/inputs.h) is never replaced. A file of another kind is replaced only with --overwrite.
// Refusals have STATUS_USAGE.
#pragma once

#include "base/error.h"

// What a file is, by its content.
typedef enum {
    FILE_OTHER,
    FILE_ADAPTER,
    FILE_TRANSFORMER,   // a model's transformer and nothing else, whole or a shard
    FILE_DUMP,          // from --dump, --dump-loss or --dump-step
    FILE_SAMPLE,        // from dit-cache export
    FILE_OF_CHECKPOINT, // any file there, since a resume needs them all
} FileKind;

FileKind file_kind(const char *path);

bool output_check(const char *path, FileKind kind, Error *error);
// For a file that the caller recognises itself, by a mark in it or a record of what dit wrote. `is_own` says
// whether the one that is there now, if any, is such a file.
bool output_check_own(const char *path, bool is_own, Error *error);
// For a folder to write into: it is absent, or a folder that is not an input. Each file has its own check.
bool output_check_folder(const char *path, Error *error);
