// kohya's folders: "10_sks dog" holds images that come ten times an epoch, captioned "sks dog" if need be.
#include "dataset/files/subset_image.h"

#include "base/encoding.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "image/format.h"

#include <ctype.h>
#include <string.h>

enum { MAX_DIGITS = 6, MAX_GUESSED_DIGITS = 3, MAX_REPEATS = 1000000, FOLDERS_NAMED = 10 };

// Cameras name their folders with three digits and five more capitals, digits or underscores (the DCF
// standard).
static bool is_camera_folder(const char *name) {
    return strspn(name, "0123456789") == 3 && strspn(name, "0123456789_ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 8 &&
           name[8] == '/';
}

// The repeats that a folder's name gives, or -1. Unless kohya's layout was asked for, years ("2024_trip"),
// serial numbers ("01_intro"), dates ("12_05") and cameras' folders ("100_FUJI") give none.
static int64_t repeats_in_name(const char *name, KohyaFolders mode) {
    size_t digits = strspn(name, "0123456789");
    if (digits == 0 || digits > MAX_DIGITS || !strchr("_/", name[digits]))
        return -1;
    bool likely = digits <= MAX_GUESSED_DIGITS && name[0] != '0' && name[digits] == '_' &&
                  name[digits + 1] != '/' && !isdigit((unsigned char)name[digits + 1]) &&
                  !is_camera_folder(name);
    return likely || mode == KOHYA_FOLDERS_ALWAYS ? strtoll(name, NULL, 10) : -1;
}

// The name of the innermost such folder around the file, up to its source; inside `shown`, or NULL.
static const char *find_folder(const FoundFile *file, KohyaFolders mode) {
    const char *shown = file->shown, *name = path_name(shown);
    for (int level = 0; level <= file->depth && name > shown; level++) {
        while (name > shown && name[-1] == '/')
            name--;
        while (name > shown && name[-1] != '/')
            name--;
        if (repeats_in_name(name, mode) >= 0)
            return name;
    }
    return NULL;
}

static void apply_folder(SubsetImage *image, const char *name, Pool *pool) {
    int64_t repeats = repeats_in_name(name, image->subset->kohya_folders);
    image->repeats = (int)min_i64(image->repeats * repeats, MAX_REPEATS);
    image->unused = repeats == 0;
    const char *rest = name + strcspn(name, "_/");
    char *caption;
    Error not_text;
    if (*rest++ == '_' && text_decode_document(rest, (int64_t)strcspn(rest, "/"), &caption, &not_text))
        image->folder_caption = pool_keep(pool, caption);
}

static void note_folder_once(HashMap *seen, const SubsetImage *image, const char *name) {
    int length = (int)(strchr(name, '/') - image->found.shown);
    if (hash_map_add(seen, hash_bytes(image->found.shown, length), 0) == HASH_MAP_ABSENT &&
        seen->count <= FOLDERS_NAMED)
        log_note(
            "%.*s: by its name, its images come %d times an epoch (--kohya-folders never ignores the name)",
            length, image->found.shown, image->repeats);
}

void kohya_folders_apply(SubsetImage *images, int64_t count, Pool *pool) {
    KohyaFolders mode = images->subset->kohya_folders;
    AUTO_FREE_MAP HashMap seen = {0};
    for (SubsetImage *image = images; mode != KOHYA_FOLDERS_NEVER && image < images + count; image++) {
        const char *name = find_folder(&image->found, mode);
        if (name) {
            apply_folder(image, name, pool);
            note_folder_once(&seen, image, name);
        }
    }
    bool others_are_skipped = mode == KOHYA_FOLDERS_ALWAYS && seen.count > 0;
    for (SubsetImage *image = images; others_are_skipped && image < images + count; image++)
        if (!image->found.problem && !find_folder(&image->found, mode) &&
            image_has_picture_name(image->found.shown))
            image->found.problem = "kohya's layout takes only folders named like '10_sks dog'; "
                                   "move it into one, or give --kohya-folders auto";
}
