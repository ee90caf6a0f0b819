#include "dataset/files/masks.h"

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
    AUTO_FREE char *part = string_format("%s%.*s", folded ? "folded " : "exact ", length, path);
    return folded ? name_folded_key(part) : hash_string(part);
}

static bool holds_images_too(const FoundFiles *files) {
    AUTO_FREE_MAP HashMap stems = {0};
    bool found = false;
    for (int labels = 0; labels < 2; labels++)
        for (const FoundFile *file = files->files; file < files->files + files->count; file++) {
            if (!image_has_picture_name(file->path) || path_has_suffix(file->path, MASK_LABEL) != labels)
                continue;
            Hash key = part_key(file->path, stem_bytes(file->path), true);
            if (labels)
                found |= hash_map_has(&stems, key);
            else
                hash_map_set(&stems, key, 0);
        }
    return found;
}

MaskFolder mask_folder_scan(const char *folder, Pool *pool) {
    FoundFiles found;
    Error missing;
    (void)scan_sources((StringList){&folder, 1}, (StringList){0}, true, pool, &found, &missing);
    return (MaskFolder){found, holds_images_too(&found)};
}

// Lists each mask under several keys: its absolute path and its path below the folder, with and without the
// extension, as it is and case-folded.
static HashMap index_masks(const FoundFiles *masks, bool labels_only) {
    HashMap by_name = {0};
    for (int64_t i = 0; i < masks->count; i++) {
        const FoundFile *mask = &masks->files[i];
        bool is_label = path_has_suffix(mask->shown, MASK_LABEL);
        if (!is_label && (labels_only || !image_has_picture_name(mask->shown)))
            continue;
        const char *name = mask->shown + mask->source_bytes;
        for (int folded = 0; folded < 2; folded++) {
            hash_map_set(&by_name, part_key(name, (int)strlen(name), folded), i);
            hash_map_add(&by_name, part_key(name, stem_bytes(name), folded), i);
            if (is_label)
                hash_map_set(&by_name, part_key(mask->path, stem_bytes(mask->path), folded), i);
        }
    }
    return by_name;
}

// Rounds 1 and 2 try the absolute path, 3 and 4 the path below the source, and 5 and 6 the name alone; the
// even ones ignore case. An image inside `label_folder`, OneTrainer's, has its mask beside it or has none.
static int64_t find_mask(const HashMap *by_name, const FoundFile *file, const char *label_folder, int round) {
    if (round > 2 && label_folder && string_starts_with(file->path, label_folder) &&
        file->path[strlen(label_folder)] == '/')
        return HASH_MAP_ABSENT;
    const char *name = round <= 2   ? file->path
                       : round <= 4 ? file->shown + file->source_bytes
                                    : path_name(file->shown);
    bool folded = round % 2 == 0;
    int64_t index = hash_map_get(by_name, part_key(name, (int)strlen(name), folded));
    return index != HASH_MAP_ABSENT ? index
                                    : hash_map_get(by_name, part_key(name, path_stem_bytes(name), folded));
}

bool masks_assign(const MaskFolder *scanned, SubsetImage *images, int64_t count, ImageProbe *probe,
                  Error *error) {
    enum { ROUNDS = 6 };
    const char *folder = images->subset->mask_folder;
    if (!path_is_directory(folder))
        return fail(error, "--mask-dir %s is not a folder; give the folder of masks", folder);
    const FoundFiles *masks = &scanned->found;
    bool any = false;
    AUTO_FREE char *label_folder = scanned->holds_images ? realpath(folder, NULL) : NULL;
    AUTO_FREE_MAP HashMap by_name = index_masks(masks, label_folder != NULL);
    // A mask goes to no image that fits it less well than another.
    AUTO_FREE int *round_taken = NEW(int, masks->count);
    for (int round = 1; round <= ROUNDS; round++)
        for (SubsetImage *image = images; image < images + count; image++) {
            int64_t index = image->mask == NO_MASK ? find_mask(&by_name, &image->found, label_folder, round)
                                                   : HASH_MAP_ABSENT;
            if (index == HASH_MAP_ABSENT || (round_taken[index] && round_taken[index] != round))
                continue;
            round_taken[index] = round;
            if (strcmp(masks->files[index].path, image->found.path) == 0)
                continue;
            image->mask = image_probe_add(probe, &masks->files[index]);
            any = true;
        }
    return any || fail(error,
                       "--mask-dir %s has no mask for any image; name each as its image, in a folder of "
                       "their own, or NAME" MASK_LABEL " beside it",
                       folder);
}
