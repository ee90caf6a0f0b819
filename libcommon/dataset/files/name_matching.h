// Matching file names as people mean them. Windows and macOS ignore letter case, and macOS stores accents
// apart from their letters, so a data set made there spells one name in several ways.
#pragma once

#include "base/hash_map.h"

// A path in the one spelling that Windows, macOS and Linux agree on. The caller frees it.
char *name_normalized(const char *name);
// The same, without letter case.
char *name_folded(const char *name);
// The hash of that.
Hash name_folded_key(const char *name);

// The hash of the folder part of a path, with its slash.
Hash folder_key(const char *path);

// A listing of the folders that hold images, for finding their captions and tables. It starts zeroed, and
// once filled, threads may share it.
typedef struct {
    struct Neighbour {
        char *path;
        int64_t next; // the index of another with the same folded path, or HASH_MAP_ABSENT
    } * files;        // all but images
    int64_t count;
    HashMap by_folded_path; // indices into `files`
    HashMap images;         // a set of images' paths, with and without the extension
    HashMap folders;        // a set
} Neighbours;

// Lists a folder, unless that was done before. It is the first `length` bytes of `path`: none, or up to a
// slash.
void neighbours_add_folder(Neighbours *neighbours, const char *path, int length);
void neighbours_free(Neighbours *neighbours);

// Whether the first `length` bytes of `path` are exactly an image's path, with or without its extension.
bool neighbours_have_image(const Neighbours *neighbours, const char *path, int length);

// The file that is `path` in another spelling, or NULL. `*rival` is a second such file, or NULL. A file that,
// without its last `extension_bytes`, is spelled exactly as some image belongs to that image alone.
const char *neighbours_find(const Neighbours *neighbours, const char *path, int extension_bytes,
                            const char **rival);
