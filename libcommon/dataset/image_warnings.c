#include "dataset/image_warnings.h"

#include "base/log.h"
#include "base/memory.h"
#include "dataset/sample_report.h"

#include <inttypes.h>

void warn_of_images(const Dataset *dataset, const unsigned *notes, const ImageWarning *warnings, int count) {
    for (const ImageWarning *warning = warnings; warning < warnings + count; warning++) {
        AUTO_FREE bool *counted = NEW(bool, dataset->images->probe.count);
        AUTO_FREE char *names = NULL;
        int64_t images = 0;
        for (int64_t i = 0; i < dataset->count; i++) {
            const SubsetImage *image = dataset->origins[i];
            if (!image || counted[image->file] || !(notes[i] & warning->note))
                continue;
            counted[image->file] = true;
            if (++images <= NAMES_SHOWN + 1)
                string_join(&names, ", ", images > NAMES_SHOWN ? "..." : image->found.shown);
        }
        if (images > 0)
            log_warning("%" PRId64 " image%s %s: %s", images, plural(images), warning->what, names);
    }
}
