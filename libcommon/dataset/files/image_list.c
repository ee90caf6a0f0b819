#include "dataset/files/image_list.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/tool.h"
#include "image/image.h"

#include <string.h>

static StringList folders_not_to_search(const SubsetList *subsets) {
    StringList folders = {0};
    for (const Subset *subset = subsets->items; subset < subsets->items + subsets->count; subset++) {
        if (subset->mask_folder && !mask_folder_holds_images(subset->mask_folder))
            APPEND(folders.items, folders.count, subset->mask_folder);
        if (subset->regularization || subset->held_out)
            APPEND(folders.items, folders.count, subset->sources.items[0]);
    }
    return folders;
}

static bool pass_over_label(Entries *entries, const Subset *subset, const FoundFile *file) {
    bool is_mask = path_has_suffix(file->shown, MASK_LABEL);
    if (!is_mask && !path_has_suffix(file->shown, CONDITION_LABEL))
        return false;
    hash_map_set(&entries->labels, hash_string(file->path), 0);
    if (is_mask && !subset->mask_folder && !subset->regularization && !entries->unused_labels)
        entries->unused_labels =
            file->source_bytes ? string_format("%.*s", file->source_bytes, file->shown) : string_copy(".");
    return true;
}

static bool add_subset(Entries *entries, const Subset *subset, StringList excluded, Error *error) {
    FoundFiles found;
    bool ok = scan_sources(subset->sources, excluded, subset->recursive, &found, error);
    int64_t first = entries->count;
    for (FoundFile *file = found.files; file < found.files + found.count; file++)
        if (pass_over_label(entries, subset, file))
            found_file_free(file);
        else
            APPEND(entries->items, entries->count,
                   (Entry){*file, subset, survey_add(&entries->survey, file), NO_MASK,
                           .repeats = (int)subset->repeats});
    free(found.files);
    APPEND(entries->may_give_nothing, entries->subset_count, found.may_give_nothing);
    int64_t count = entries->count - first;
    if (!ok || count == 0)
        return ok;
    entries_apply_kohya_folders(entries->items + first, count);
    return !subset->mask_folder || entries_find_masks(entries->items + first, count, &entries->survey, error);
}

bool entries_find(Entries *entries, const SubsetList *subsets, Error *error) {
    StringList excluded = folders_not_to_search(subsets);
    bool ok = true;
    for (int64_t i = 0; ok && i < subsets->count; i++)
        ok = add_subset(entries, &subsets->items[i], excluded, error);
    free((void *)excluded.items);
    return ok;
}

static void entry_free(Entry *entry) {
    found_file_free(&entry->found);
    free(entry->folder_caption);
    caption_free(&entry->caption);
}

// Why the entry's mask cannot be used, or NULL.
static char *mask_problem(const Survey *survey, const Entry *entry) {
    const SurveyedFile *file = &survey->files[entry->mask];
    if (!file->is_picture)
        return string_format("its mask %s: %s", file->shown, file->problem);
    const FileFacts *image = &survey->known[entry->file].facts, *mask = &survey->known[entry->mask].facts;
    // A smaller or larger mask may be off by the rounding of a side.
    int64_t skew = llabs((int64_t)image->width * mask->height - (int64_t)image->height * mask->width);
    if (skew <= max_i64(max_i64(image->width, image->height), max_i64(mask->width, mask->height)))
        return NULL;
    return string_format(
        "its mask %s is %dx%d, another shape than its %dx%d; draw the mask on the upright image", file->shown,
        mask->width, mask->height, image->width, image->height);
}

// Returns whether the entry is of any interest.
static bool take_findings(const Survey *survey, Entry *entry) {
    const SurveyedFile *file = &survey->files[entry->file];
    if (entry->found.problem)
        return true;
    if (!file->is_picture) {
        entry->found.problem = file->problem ? string_copy(file->problem) : NULL;
        return file->problem != NULL;
    }
    if (entry->mask != NO_MASK)
        entry->found.problem = mask_problem(survey, entry);
    else if (entry->subset->alpha_mask && survey->known[entry->file].facts.notes & IMAGE_NOTE_TRANSPARENT)
        entry->mask = entry->file;
    return true;
}

static bool check_faults(json_t *faults, Error *error) {
    size_t count = json_object_size(faults);
    const char *message, *first = json_object_iter_key(json_object_iter(faults));
    const json_t *value;
    if (count <= 1)
        return count == 0 || fail(error, "%s", first);
    json_object_foreach(faults, message, value) {
        log_error(message);
    }
    return fail(error, "%zu files of captions cannot be read, starting with %s", count, first);
}

bool entries_complete(Entries *entries, int threads, Error *error) {
    int64_t kept = 0;
    for (Entry *entry = entries->items; entry < entries->items + entries->count; entry++)
        if (take_findings(&entries->survey, entry))
            entries->items[kept++] = *entry;
        else
            entry_free(entry);
    entries->count = kept;
    json_t *faults = json_object();
    for (int64_t first = 0, end = 0; first < kept; first = end) {
        while (end < kept && entries->items[end].subset == entries->items[first].subset)
            end++;
        entries_read_captions(entries->items + first, end - first, threads, faults);
    }
    bool ok = tool_stop_requested() ? fail_try_again(error, STOPPED_MESSAGE) : check_faults(faults, error);
    json_decref(faults);
    return ok;
}

void entries_free(Entries *entries) {
    for (int64_t i = 0; i < entries->count; i++)
        entry_free(&entries->items[i]);
    free(entries->items);
    for (int64_t i = 0; i < entries->subset_count; i++)
        free(entries->may_give_nothing[i]);
    free((void *)entries->may_give_nothing);
    hash_map_free(&entries->labels);
    free(entries->unused_labels);
    survey_free(&entries->survey);
    *entries = (Entries){0};
}
