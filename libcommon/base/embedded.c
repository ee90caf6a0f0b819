#include "base/embedded.h"

#include <string.h>

bool embedded_json_load(const char *path, JsonFile *file, Error *error) {
    for (const EmbeddedFile *embedded = embedded_files; embedded->path; embedded++)
        if (!strcmp(embedded->path, path))
            return json_file_parse(path, embedded->text, (int64_t)strlen(embedded->text), file, error);
    *file = (JsonFile){0};
    return fail(error, "%s is not part of this build; restore it and run make", path);
}
