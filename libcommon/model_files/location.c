#include "model_files/location.h"

#include "base/files.h"
#include "base/memory.h"
#include "model_files/hub.h"
#include "models/builtin.h"

#include <errno.h>
#include <string.h>

static bool is_web_address(const char *name) {
    return !strncmp(name, "https://", strlen("https://")) || !strncmp(name, "http://", strlen("http://"));
}

char *place_name(const char *given) {
    if (!strcmp(given, PLACE_NONE) || is_web_address(given))
        return string_copy(given);
    json_t *builtin = builtin_model_by_name(given);
    bool is_path = path_exists(given) || !(builtin || hub_is_id(given));
    json_decref(builtin);
    return is_path ? path_absolute(given) : string_copy(given);
}

ModelLocation location_new(const char *flag, const char *given) {
    return (ModelLocation){.flag = flag, .name = given ? place_name(given) : NULL};
}

void location_free(ModelLocation *place) {
    free(place->name);
    free(place->path);
}

// The download line is for a whole pipeline, which the repository of a separate part need not be.
static char *download_advice(const ModelLocation *place) {
    return strcmp(place->flag, "--model") ? string_format("get it with: hf download %s", place->name)
                                          : hub_download_advice(place->name);
}

static bool find_in_hub_cache(ModelLocation *place, Error *error) {
    place->path = hub_find_snapshot(place->name);
    if (place->path)
        return true;
    char *cache = hub_cache_directory(), *advice = download_advice(place);
    error_set(error, STATUS_FAILED, "%s %s is neither a folder nor in the Hugging Face cache (%.300s); %s",
              place->flag, place->name, cache, advice);
    free(advice);
    free(cache);
    return false;
}

bool location_find(ModelLocation *place, Error *error) {
    if (place->path)
        return true;
    if (hub_is_id(place->name))
        return find_in_hub_cache(place, error);
    if (is_web_address(place->name))
        return fail(error,
                    "%s %s is a web address, and dit downloads nothing; give the file once it is on this "
                    "machine, or a hub id such as black-forest-labs/FLUX.1-dev",
                    place->flag, place->name);
    if (!path_exists(place->name))
        return fail(error,
                    "%s %s: %s; give a diffusers folder, a single file, or a hub id such as "
                    "black-forest-labs/FLUX.1-dev",
                    place->flag, place->name, strerror(errno));
    place->is_file = !path_is_directory(place->name);
    char *snapshot = place->is_file ? NULL : hub_snapshot_in(place->name);
    place->path = snapshot ? snapshot : string_copy(place->name);
    return true;
}

void location_report_missing(const ModelLocation *place, const char *directory, const char *name,
                             Error *error) {
    if (!hub_is_id(place->name)) {
        error_set(
            error, STATUS_FAILED,
            "%s/%s is missing; copy or download it, or give another %s: a diffusers folder or a single file",
            directory, name, place->flag);
        return;
    }
    char *path = path_join(directory, name), *advice = download_advice(place);
    error_set(error, STATUS_FAILED, "%s %s is only partly in the Hugging Face cache, without %.200s; %s",
              place->flag, place->name, path + strlen(place->path) + 1, advice);
    free(advice);
    free(path);
}
