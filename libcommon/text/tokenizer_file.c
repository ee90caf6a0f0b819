#include "text/tokenizer_file.h"

#include <string.h>

SectionSteps section_steps(const JsonFile *file, const char *key, const char *members_key) {
    json_t *section = json_object_get(file->root, key);
    if (strcmp(section_type(section), "Sequence") != 0)
        return (SectionSteps){section, NULL, section && !json_is_null(section)};
    json_t *members = json_object_get(section, members_key);
    return (SectionSteps){section, members, (int64_t)json_array_size(members)};
}

JsonFile section_step(const JsonFile *file, SectionSteps steps, int64_t index) {
    return (JsonFile){steps.members ? json_array_get(steps.members, (size_t)index) : steps.section,
                      file->path};
}

const char *section_type(const json_t *object) {
    const char *type = json_get_string(object, "type");
    return type ? type : "";
}
