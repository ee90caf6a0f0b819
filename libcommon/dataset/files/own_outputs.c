#include "dataset/files/own_outputs.h"

#include "base/files.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "dataset/samples/ids.h"
#include "image/format.h"
#include "image/image.h"

#include <dirent.h>

const char *folder_output_kind(const char *folder) {
    return folder_is_run(folder)                           ? "a run's folder"
           : directory_has(folder, VALIDATION_RECORD_FILE) ? "dit-validate's folder"
                                                           : NULL;
}

bool file_is_preview(const char *path) {
    return name_starts_with_id(path_name(path)) && path_has_suffix(path, ".png") && image_is_our_png(path);
}

bool folder_holds_previews(const char *folder) {
    DIR *listing = opendir(folder);
    bool any = false, all = true;
    for (const struct dirent *entry; all && listing && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (name[0] == '.' || !(image_has_picture_name(name) || name_starts_with_id(name)))
            continue;
        AUTO_FREE char *path = path_join(folder, name);
        any = true;
        all = file_is_preview(path);
    }
    if (listing)
        closedir(listing);
    return any && all;
}
