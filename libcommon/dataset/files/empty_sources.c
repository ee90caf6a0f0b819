// A source that gives nothing is a slip or an empty mount point, and the list must not shrink for it.
#include "dataset/files/image_list.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "dataset/captions/table.h"
#include "image/format.h"

#include <string.h>

#define GIVE_FOLDER "give a folder of PNG, JPEG or WebP files"

typedef struct {
    bool is_used;
    const Entry *left_out; // the first
} Yield;

// Among `photos/*` there may be a folder of other files. An empty one may be a mount point.
static bool check_folder(const Subset *subset, const char *source, Yield yield, Error *error) {
    if (!yield.left_out && source_is_beside_image(subset->sources, source) &&
        folder_visible_count(source) > 0)
        return true;
    if (yield.left_out)
        return fail(error, "no usable image in %s, which has %s: %s", source_name(source),
                    yield.left_out->found.shown, yield.left_out->found.problem);
    return fail(error, "no images in %s%s; " GIVE_FOLDER ", or leave this source out", source_name(source),
                subset->listed_only ? " that the table names"
                : subset->recursive ? ""
                                    : ", whose folders kohya does not search");
}

// A pattern such as `photos/*` brings other files along, and a spoilt image is left out as in a folder.
static bool check_file(const Subset *subset, const char *source, Yield yield, bool beside_images,
                       Error *error) {
    if (yield.left_out || (subset->captions.table && path_is_same(source, subset->captions.table)))
        return true;
    if (!beside_images && sources_name_whole_folder(subset->sources, source) &&
        (!caption_table_has_extension(source) || strncasecmp(path_name(source), "metadata.", 9) == 0)) {
        if (!caption_table_has_extension(source))
            log_note("passed over %s: it is not an image", source);
        return true;
    }
    if (beside_images && path_has_suffix(source, ".toml"))
        log_warning("%s is passed over among image files; give a description in a call of its own", source);
    else if (image_has_picture_name(source) && path_name(source)[0] == '.')
        log_warning("%s is passed over as a hidden file; rename it to use it", source);
    return beside_images || fail(error,
                                 "no images in %s; " GIVE_FOLDER
                                 ", a table with --metadata-file, or a list of files as `- <FILE`",
                                 source);
}

bool entries_check_sources(const Entries *entries, const SubsetList *subsets, Error *error) {
    const Entry *entry = entries->items, *end = entry + entries->count;
    bool ok = true, any = false;
    for (int64_t i = 0; ok && i < subsets->count; i++) {
        const Subset *subset = &subsets->items[i];
        Yield *yields = NEW(Yield, subset->sources.count);
        for (; entry < end && entry->subset == subset; entry++) {
            Yield *yield = &yields[entry->found.source];
            yield->is_used |= entry_is_used(entry);
            any |= yield->is_used;
            if (entry->found.problem && !yield->left_out)
                yield->left_out = entry;
        }
        bool beside_images = sources_name_images(subset->sources);
        for (int64_t k = 0; ok && k < subset->sources.count; k++) {
            const char *source = subset->sources.items[k];
            ok = yields[k].is_used || entries->may_give_nothing[i][k] ||
                 (strcmp(source, "-") == 0 || path_is_directory(source)
                      ? check_folder(subset, source, yields[k], error)
                      : check_file(subset, source, yields[k], beside_images, error));
        }
        free(yields);
    }
    return ok && (any || fail(error, "no images in the sources; " GIVE_FOLDER));
}
