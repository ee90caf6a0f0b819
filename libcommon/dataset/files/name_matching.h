// Matching file names as people mean them. Windows and macOS ignore letter case, and macOS stores accents
// apart from their letters, so a data set made there spells one name in several ways.
#pragma once

#include "base/hash_map.h"

// A path in the one spelling that Windows, macOS and Linux agree on. The caller frees it.
char *name_normalized(const char *name);
// The same, without letter case.
char *name_folded(const char *name);
// The hash_string of that.
Hash name_folded_key(const char *name);

// The files that lie beside some images. It starts zeroed, and once filled, threads may share it.
typedef struct {
    struct Neighbour {
        char *path;
        int64_t next; // the place of another with the same folded path, or HASH_MAP_ABSENT
    } * files;        // all but pictures
    int64_t count;
    HashMap places;   // by folded path
    HashMap pictures; // a set of pictures' paths, with and without the extension
    HashMap folders;  // a set
} Neighbours;

// Lists a folder, once. It is the first `length` bytes of `path`, which are none or end with a slash.
void neighbours_add_folder(Neighbours *neighbours, const char *path, int length);
void neighbours_free(Neighbours *neighbours);

// Whether the first `length` bytes of `path` are exactly a picture's path, with or without its extension.
bool neighbours_have_picture(const Neighbours *neighbours, const char *path, int length);

// The file that is `path` in another spelling, or NULL. `*rival` is a second one, or NULL. The last
// `extension_bytes` aside, a name that is exactly a picture's belongs to that picture alone.
const char *neighbours_find(const Neighbours *neighbours, const char *path, int extension_bytes,
                            const char **rival);
