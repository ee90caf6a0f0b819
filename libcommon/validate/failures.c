#include "validate/failures.h"

#include "base/files.h"
#include "base/log.h"

#include <string.h>

static bool has_failed(const Failures *f, const char *path) {
    for (int i = 0; i < f->count; i++)
        if (hash_equal(f->paths[i], hash_string(path)))
            return true;
    return false;
}

void failures_add(Failures *f, const char *path, const Error *error) {
    if (has_failed(f, path))
        return;
    if (f->count && strcmp(f->last.message, error->message) != 0)
        log_warning("%s", f->last.message);
    if (f->count < REMEMBERED_FAILURES)
        f->paths[f->count++] = hash_string(path);
    f->last = *error;
}

static const char *name_of(const Target *target) {
    return target_path(target) ? target_path(target) : target->pictures;
}

void failures_add_target(Failures *f, const Target *target, const Error *error) {
    if (target->step > 0 && !path_exists(target_path(target)))
        log_note("%s was removed before its turn", target_path(target));
    else
        failures_add(f, name_of(target), error);
}

bool failures_have_target(const Failures *f, const Target *target) {
    return has_failed(f, name_of(target));
}
