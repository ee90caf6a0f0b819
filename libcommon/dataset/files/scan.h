// Finding the files that may be pictures.
#pragma once

#include "cli/options.h"

enum { SCAN_MAX_DEPTH = 100 };

typedef struct {
    char *shown;      // the path as the user would write it
    char *path;       // absolute, with the links in its folder resolved
    char *problem;    // why a file or folder cannot be used; or NULL
    int source_bytes; // of `shown`: the folder that was given, or for a lone file its own, and a slash
    int source;       // its place among the sources
    int depth;        // folders between that one and the file
} FoundFile;

typedef struct {
    FoundFile *files;
    int64_t count;
    // For each source: it led to what an earlier one had, or is a folder of dit's own or of a system's.
    bool *may_give_nothing;
} FoundFiles;

// A source is a folder, a file, or "-" for a list of files on standard input. Each source's files come in the
// byte order of their paths, and a file comes once. Captions, hidden files, what operating systems leave
// behind, dit's own outputs and the `excluded` folders (which need not exist) are passed over. Free `found`
// after a failure too.
bool scan_sources(StringList sources, StringList excluded, bool recursive, FoundFiles *found, Error *error);
void found_file_free(FoundFile *file);
void found_files_free(FoundFiles *found);

// Whether some are images, as in `photos/*`, where the other files are captions or strays.
bool sources_name_images(StringList sources);
// Whether one of those is in the same folder as `source`, as `photos/*` would give them.
bool source_is_beside_image(StringList sources, const char *source);
// Whether they are as many in the folder of `source` as `*` finds there.
bool sources_name_whole_folder(StringList sources, const char *source);
// Of the entries that are not hidden.
int64_t folder_visible_count(const char *folder);
// For a message.
const char *source_name(const char *source);
