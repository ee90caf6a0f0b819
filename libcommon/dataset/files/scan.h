// Walks the sources, and lists the files that may be images. None of those files is opened.
#pragma once

#include "base/pool.h"
#include "cli/options.h"

enum { SCAN_MAX_DEPTH = 100 };

typedef struct {
    const char *shown;   // the path as the user would write it
    const char *path;    // absolute, with the links in its folder resolved
    const char *problem; // why the file or folder cannot be used; or NULL
    int source_bytes;    // the length of the source's folder in `shown`, with its slash
    int source;          // its source's index
    int depth;           // folders between the source and the file
} FoundFile;

typedef struct {
    bool may_be_empty; // it led to files of an earlier source, or is a folder of dit's own or of a system's
    bool is_beside_image; // an image in its parent folder is a source too, as when a shell expands `photos/*`
                          // These two are for image_list_check_sources to fill in.
    bool is_used;
    const FoundFile *left_out; // the first
} SourceFacts;

typedef struct {
    FoundFile *files;
    int64_t count;
    SourceFacts *sources; // for each source
} FoundFiles;

// A source is a folder, a file, or "-" for a list of files on standard input. Each source's files come in the
// byte order of their paths, and a file comes once. Captions, hidden files, what operating systems leave
// behind, dit's own outputs and the `excluded` folders (which need not exist) are skipped. `pool` owns all
// that `found` points to.
bool scan_sources(StringList sources, StringList excluded, bool recursive, Pool *pool, FoundFiles *found,
                  Error *error);

// Whether any source is named like an image. The other files are then captions or strays, as in `photos/*`.
bool sources_name_images(StringList sources);
// Whether it is a PNG as --preview writes it, under a sample's id.
bool file_is_preview(const char *path);
// For a message.
const char *source_name(const char *source);
