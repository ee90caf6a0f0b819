// kohya's folders: "10_sks dog" holds images that come ten times an epoch, captioned "sks dog" if need be.
#include "dataset/files/image_list.h"

#include "base/encoding.h"
#include "base/files.h"
#include "base/json_keys.h"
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

static void apply_folder(Entry *entry, const char *name) {
    int64_t repeats = repeats_in_name(name, entry->subset->kohya_folders);
    entry->repeats = (int)min_i64(entry->repeats * repeats, MAX_REPEATS);
    entry->unused = repeats == 0;
    const char *caption = name + strcspn(name, "_/");
    Error not_text;
    if (*caption++ == '_')
        (void)text_decode_document(caption, (int64_t)strcspn(caption, "/"), &entry->folder_caption,
                                   &not_text);
}

static void announce(json_t *seen, const Entry *entry, const char *name) {
    int length = (int)(strchr(name, '/') - entry->found.shown);
    if (json_get_by_part(seen, entry->found.shown, (size_t)length))
        return;
    json_set_by_part(seen, entry->found.shown, (size_t)length, json_true());
    if (json_object_size(seen) <= FOLDERS_NAMED)
        log_note(
            "%.*s: by its name, its images come %d times an epoch (--kohya-folders never ignores the name)",
            length, entry->found.shown, entry->repeats);
}

void entries_apply_kohya_folders(Entry *items, int64_t count) {
    KohyaFolders mode = items->subset->kohya_folders;
    json_t *seen = json_object();
    for (Entry *entry = items; mode != KOHYA_FOLDERS_NEVER && entry < items + count; entry++) {
        const char *name = find_folder(&entry->found, mode);
        if (name) {
            apply_folder(entry, name);
            announce(seen, entry, name);
        }
    }
    bool others_are_skipped = mode == KOHYA_FOLDERS_ALWAYS && json_object_size(seen) > 0;
    for (Entry *entry = items; others_are_skipped && entry < items + count; entry++)
        if (!entry->found.problem && !find_folder(&entry->found, mode) &&
            image_has_picture_name(entry->found.shown))
            entry->found.problem = string_copy("kohya's layout takes only folders named like '10_sks dog'; "
                                               "move it into one, or give --kohya-folders auto");
    json_decref(seen);
}
