#include "dataset/files/references.h"

#include "base/files.h"
#include "base/memory.h"
#include "dataset/files/name_matching.h"
#include "image/format.h"

#include <string.h>

typedef struct ReferenceFile ReferenceFile;

static Hash stem_key(const char *path, bool folded) {
    AUTO_FREE char *stem =
        string_format("%s%.*s", folded ? "folded " : "exact ", path_stem_bytes(path), path);
    return folded ? name_folded_key(stem) : hash_string(stem);
}

static void add_file(ReferenceFolder *folder, const FoundFile *found) {
    ReferenceFile file = {.found = *found};
    for (int folded = 0; folded < 2; folded++) {
        Hash key = stem_key(found->shown + found->source_bytes, folded);
        file.same_stem[folded] = hash_map_get(&folder->by_stem, key);
        hash_map_set(&folder->by_stem, key, folder->count);
    }
    hash_map_set(&folder->paths, hash_string(found->path), 0);
    APPEND(folder->files, folder->count, file);
}

static bool scan_folder(ReferenceFolder *folder, StringList excluded, Pool *pool, Error *error) {
    FoundFiles found;
    if (!path_is_directory(folder->name))
        return fail(error, "--reference-dir %s is not a folder; give the folder of references", folder->name);
    if (!scan_sources((StringList){&folder->name, 1}, excluded, true, pool, &found, error))
        return false;
    for (const FoundFile *file = found.files; file < found.files + found.count; file++) {
        if (file->problem)
            return fail(error, "--reference-dir %s has %s: %s", folder->name, file->shown, file->problem);
        if (image_has_picture_name(file->shown))
            add_file(folder, file);
    }
    return true;
}

static StringList folders_of_other_files(const ReferenceFolders *folders, const SubsetList *subsets) {
    StringList others = {0};
    for (int64_t i = 0; i < folders->count; i++)
        APPEND(others.items, others.count, folders->items[i].name);
    for (const Subset *subset = subsets->items; subset < subsets->items + subsets->count; subset++) {
        if (subset->mask_folder)
            APPEND(others.items, others.count, subset->mask_folder);
        for (int64_t i = 0; i < subset->sources.count; i++)
            APPEND(others.items, others.count, subset->sources.items[i]);
    }
    return others;
}

bool reference_folders_scan(ReferenceFolders *folders, const SubsetList *subsets, Pool *pool, Error *error) {
    for (const Subset *subset = subsets->items; subset < subsets->items + subsets->count; subset++)
        for (int64_t i = 0; i < subset->reference_folders.count; i++) {
            const char *name = subset->reference_folders.items[i];
            if (hash_map_add(&folders->by_name, hash_string(name), folders->count) == HASH_MAP_ABSENT)
                APPEND(folders->items, folders->count, (ReferenceFolder){.name = name});
        }
    StringList excluded = folders_of_other_files(folders, subsets);
    bool ok = true;
    for (int64_t i = 0; ok && i < folders->count; i++)
        ok = scan_folder(&folders->items[i], excluded, pool, error);
    free((void *)excluded.items);
    return ok;
}

void reference_folders_free(ReferenceFolders *folders) {
    for (ReferenceFolder *folder = folders->items; folder < folders->items + folders->count; folder++) {
        free(folder->files);
        hash_map_free(&folder->by_stem);
        hash_map_free(&folder->paths);
    }
    free(folders->items);
    hash_map_free(&folders->by_name);
}

static ReferenceFolder *folder_of(const ReferenceFolders *folders, const Subset *subset, int64_t index) {
    return &folders
                ->items[hash_map_get(&folders->by_name, hash_string(subset->reference_folders.items[index]))];
}

bool reference_folders_hold(const ReferenceFolders *folders, const Subset *subset, const FoundFile *file) {
    for (int64_t i = 0; i < subset->reference_folders.count; i++)
        if (hash_map_has(&folder_of(folders, subset, i)->paths, hash_string(file->path)))
            return true;
    return false;
}

// The files of one stem that fit an image.
typedef struct {
    int64_t last; // or HASH_MAP_ABSENT
    bool folded;
    int rank; // lower is better
} Match;

// The files whose path below the folder is the longest ending of the image's path. So set/cats/1.png takes
// cats/1.jpg before 1.jpg.
static Match find_match(const ReferenceFolder *folder, const FoundFile *image) {
    for (const char *ending = image->shown; ending; ending = strchr(ending, '/')) {
        ending += strspn(ending, "/");
        bool is_partial = ending > image->shown + image->source_bytes;
        for (int folded = 0; folded < 2; folded++) {
            int64_t last = hash_map_get(&folder->by_stem, stem_key(ending, folded));
            if (last != HASH_MAP_ABSENT)
                return (Match){last, folded, 1 + 2 * is_partial + folded};
        }
    }
    return (Match){.last = HASH_MAP_ABSENT};
}

// Whether the image has a neighbour with this file's very name. `paths` is a set of the images'.
static bool is_named_beside(const HashMap *paths, const FoundFile *image, const FoundFile *file) {
    AUTO_FREE char *path =
        string_format("%.*s%s", path_folder_bytes(image->path), image->path, path_name(file->path));
    return strcmp(path, image->path) != 0 && hash_map_has(paths, hash_string(path));
}

// Of several files with one stem, those that are named exactly as other images are theirs.
static void take_match(ReferenceFolder *folder, Match match, const HashMap *paths, SubsetImage *image,
                       ImageProbe *probe, Pool *pool) {
    bool is_alone = folder->files[match.last].same_stem[match.folded] == HASH_MAP_ABSENT;
    const FoundFile *taken = NULL;
    for (int64_t i = match.last; i != HASH_MAP_ABSENT; i = folder->files[i].same_stem[match.folded]) {
        ReferenceFile *file = &folder->files[i];
        if (!is_alone && is_named_beside(paths, &image->found, &file->found))
            continue;
        if (taken && !image->found.problem)
            image->found.problem = pool_format(
                pool, "its reference could be %s or %s, which have one stem; remove or rename one",
                file->found.shown, taken->shown);
        file->is_paired |= image_has_picture_name(image->found.shown); // and is no video of the same stem
        folder->is_used = true;
        taken = &file->found;
    }
    if (taken)
        image->references[image->reference_count++] = image_probe_add(probe, taken);
}

void references_assign(const ReferenceFolders *folders, SubsetImage *images, int64_t count, ImageProbe *probe,
                       Pool *pool) {
    const Subset *subset = images->subset;
    AUTO_FREE_MAP HashMap paths = {0};
    for (int64_t i = 0; subset->reference_folders.count && i < count; i++)
        hash_map_set(&paths, hash_string(images[i].found.path), 0);
    for (int64_t k = 0; k < subset->reference_folders.count; k++) {
        ReferenceFolder *folder = folder_of(folders, subset, k);
        AUTO_FREE Match *matches = NEW(Match, count);
        // A file goes to no picture that fits it less well than another.
        AUTO_FREE int *best = NEW(int, folder->count);
        for (int64_t i = 0; i < count; i++) {
            Match match = matches[i] = find_match(folder, &images[i].found);
            if (match.rank && image_has_picture_name(images[i].found.shown) &&
                (!best[match.last] || match.rank < best[match.last]))
                best[match.last] = match.rank;
        }
        for (int64_t i = 0; i < count; i++)
            if (matches[i].rank && (!best[matches[i].last] || matches[i].rank <= best[matches[i].last])) {
                int earlier = images[i].reference_count;
                take_match(folder, matches[i], &paths, &images[i], probe, pool);
                images[i].has_reference_gap |= earlier < k && images[i].reference_count > earlier;
            }
    }
}

bool reference_folders_check_used(const ReferenceFolders *folders, Error *error) {
    for (const ReferenceFolder *folder = folders->items; folder < folders->items + folders->count; folder++)
        if (!folder->is_used)
            return fail(
                error,
                "--reference-dir %s has no reference for any image%s%s; name each as its image, in the same "
                "subfolder, and keep them in a folder of their own",
                folder->name, folder->count ? ", though it has " : "",
                folder->count ? folder->files->found.shown : "");
    return true;
}
