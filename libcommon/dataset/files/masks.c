// Which file in the folder of masks belongs to each image.
#include "dataset/files/image_list.h"

#include "base/files.h"
#include "base/memory.h"
#include "dataset/files/name_matching.h"
#include "image/format.h"

#include <string.h>

// Of a mask's path: the part that its image's path has too, before the extension.
static int stem_bytes(const char *path) {
    return path_has_suffix(path, MASK_LABEL) ? (int)(strlen(path) - strlen(MASK_LABEL))
                                             : path_stem_bytes(path);
}

static Hash part_key(const char *path, int length, bool folded) {
    char *part = string_format("%s%.*s", folded ? "folded " : "exact ", length, path);
    Hash key = folded ? name_folded_key(part) : hash_string(part);
    free(part);
    return key;
}

// Whether a mask lies beside its image, as OneTrainer keeps them.
static bool holds_images_too(const FoundFiles *files) {
    HashMap stems = {0};
    bool found = false;
    for (int labels = 0; labels < 2; labels++)
        for (const FoundFile *file = files->files; file < files->files + files->count; file++) {
            if (!image_has_picture_name(file->path) || path_has_suffix(file->path, MASK_LABEL) != labels)
                continue;
            Hash key = part_key(file->path, stem_bytes(file->path), true);
            if (labels)
                found |= hash_map_get(&stems, key) != HASH_MAP_ABSENT;
            else
                hash_map_set(&stems, key, 0);
        }
    hash_map_free(&stems);
    return found;
}

static bool scan_masks(const char *folder, FoundFiles *masks, Error *error) {
    return scan_sources((StringList){&folder, 1}, (StringList){0}, true, masks, error);
}

bool mask_folder_holds_images(const char *folder) {
    FoundFiles files;
    Error reported_later;
    bool holds = scan_masks(folder, &files, &reported_later) && holds_images_too(&files);
    found_files_free(&files);
    return holds;
}

// By absolute path and by path below the folder; with and without the extension; exact and folded.
static HashMap index_masks(const FoundFiles *masks, bool labels_only) {
    HashMap places = {0};
    for (int64_t i = 0; i < masks->count; i++) {
        const FoundFile *mask = &masks->files[i];
        bool is_label = path_has_suffix(mask->shown, MASK_LABEL);
        if (!is_label && (labels_only || !image_has_picture_name(mask->shown)))
            continue;
        const char *name = mask->shown + mask->source_bytes;
        for (int folded = 0; folded < 2; folded++) {
            hash_map_set(&places, part_key(name, (int)strlen(name), folded), i);
            hash_map_add(&places, part_key(name, stem_bytes(name), folded), i);
            if (is_label)
                hash_map_set(&places, part_key(mask->path, stem_bytes(mask->path), folded), i);
        }
    }
    return places;
}

static int64_t place_of(const HashMap *places, const char *name, bool folded) {
    int64_t place = hash_map_get(places, part_key(name, (int)strlen(name), folded));
    return place != HASH_MAP_ABSENT ? place
                                    : hash_map_get(places, part_key(name, path_stem_bytes(name), folded));
}

// Each round matches more loosely than the last. An image in OneTrainer's folder has its mask beside it, or
// none.
static int64_t find_mask(const HashMap *places, const FoundFile *image, const char *label_folder, int round) {
    const char *names[] = {image->path, image->shown + image->source_bytes, path_name(image->shown)};
    size_t length = label_folder ? strlen(label_folder) : 0;
    bool is_inside =
        label_folder && strncmp(image->path, label_folder, length) == 0 && image->path[length] == '/';
    return is_inside && round > 2 ? HASH_MAP_ABSENT
                                  : place_of(places, names[(round - 1) / 2], round % 2 == 0);
}

bool entries_find_masks(Entry *items, int64_t count, Survey *survey, Error *error) {
    enum { ROUNDS = 6 };
    const char *folder = items->subset->mask_folder;
    if (!path_is_directory(folder))
        return fail(error, "--mask-dir %s is not a folder; give the folder of masks", folder);
    FoundFiles masks;
    bool ok = scan_masks(folder, &masks, error), any = false;
    char *label_folder = holds_images_too(&masks) ? realpath(folder, NULL) : NULL;
    HashMap places = index_masks(&masks, label_folder != NULL);
    int *given_in = NEW(int, masks.count); // a mask goes to no image that fits it less well than another
    for (int round = 1; ok && round <= ROUNDS; round++)
        for (Entry *entry = items; entry < items + count; entry++) {
            int64_t place = entry->mask == NO_MASK ? find_mask(&places, &entry->found, label_folder, round)
                                                   : HASH_MAP_ABSENT;
            if (place == HASH_MAP_ABSENT || (given_in[place] && given_in[place] != round))
                continue;
            given_in[place] = round;
            if (strcmp(masks.files[place].path, entry->found.path) == 0)
                continue;
            entry->mask = survey_add(survey, &masks.files[place]);
            any = true;
        }
    free(label_folder);
    free(given_in);
    hash_map_free(&places);
    found_files_free(&masks);
    return ok &&
           (any || fail(error,
                        "--mask-dir %s has no mask for any image; name each as its image, in a folder of "
                        "their own, or NAME" MASK_LABEL " beside it",
                        folder));
}
