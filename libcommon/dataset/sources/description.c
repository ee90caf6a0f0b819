#include "dataset/sources/description.h"

#include "base/document.h"
#include "base/memory.h"
#include "dataset/sources/description_ai_toolkit.h"
#include "dataset/sources/description_kohya.h"

typedef bool Reader(const json_t *root, Description *description, Error *error);

// By the document's structure; NULL if it is no description.
static Reader *reader_for(const json_t *root) {
    const json_t *first = json_array_get(root, 0);
    if ((json_object_get(first, "id") && json_object_get(first, "type")) ||
        json_object_get(first, "instance_data_dir") || json_object_get(first, "dataset_type"))
        return description_read_simpletuner;
    if (json_object_get(root, "job"))
        return description_read_ai_toolkit;
    if (description_is_musubi(root))
        return description_read_musubi;
    if (json_object_get(root, "datasets") || json_object_get(root, "general"))
        return description_read_kohya;
    return NULL;
}

static bool read_document(const json_t *root, Description *description, Error *error) {
    *description = (Description){.subsets = json_array(),
                                 .training = json_object(),
                                 .unneeded = json_object(),
                                 .warnings = json_object(),
                                 .faults = json_object()};
    bool ok = reader_for(root)(root, description, error);
    description->entry = NULL;
    if (!ok)
        description_fault(description, error);
    AUTO_FREE char *all = NULL;
    const char *message;
    const json_t *entry;
    json_object_foreach(description->faults, message, entry) {
        string_append(&all, "%s%.200s%s%s", all ? ". Also, " : "", json_string_value(entry),
                      json_string_length(entry) ? ": " : "", message);
    }
    if (all) {
        error_set(error, description->status, "%s", all);
        return false;
    }
    return json_array_size(description->subsets) > 0 ||
           fail(error, "it lists no images that are in use; add %s",
                json_is_array(root) ? "an entry with instance_data_dir"
                                    : "[[datasets.subsets]] with an image_dir");
}

bool description_load(const char *path, Description *description, Error *error) {
    *description = (Description){0};
    json_auto_t *root = NULL;
    return document_load(path, &root, error) &&
           (!reader_for(root) || read_document(root, description, error) || fail_within(error, "%s", path));
}

void description_free(Description *description) {
    json_decref(description->subsets);
    json_decref(description->defaults);
    json_decref(description->training);
    json_decref(description->unneeded);
    json_decref(description->warnings);
    json_decref(description->faults);
}
