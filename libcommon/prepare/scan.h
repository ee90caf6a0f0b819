// Finding the files that may be pictures.
#pragma once

#include "base/options.h"

typedef struct {
    char *shown;   // the path as the user would write it
    char *path;    // absolute, with the links in its folder resolved
    char *problem; // why a file or folder cannot be used; or NULL
} FoundFile;

typedef struct {
    FoundFile *files;
    int64_t count;
} FoundFiles;

// A source is a folder, a file, or "-" for a list of files on standard input. Each source's files come in the
// byte order of their paths, and a file comes once. Captions, hidden files, what operating systems leave
// behind and the `excluded` folders (which need not exist) are passed over. Free `found` after a failure too.
bool scan_sources(StringList sources, StringList excluded, FoundFiles *found, Error *error);
void found_files_free(FoundFiles *found);
