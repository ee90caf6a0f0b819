// What SimpleTuner's config file and its list of backends decide together. dit-bucket reads the list itself,
// and names its faults, in dataset/sources/description_simpletuner.c.
#include "peers/simpletuner.h"

enum { DEFAULT_SIDE_PX = 1024, MAX_BACKENDS = 4096, MAX_COUNTED_REFERENCES = 16 };

// The enabled entries, as a new array; none if the file cannot be read.
static json_t *load_backends(Translation *t, const char *name) {
    const char *path = options_config_path(t->options, name, PATH_TO_READ);
    Error named_by_dit_bucket;
    AUTO_FREE char *text = NULL;
    json_auto_t *all = NULL;
    // A pipe can be read only once, by dit-bucket.
    if (path_is_file(path) && document_read_text(path, &text, &named_by_dit_bucket))
        document_parse(path, document_format(path), text, &all, NULL, &named_by_dit_bucket);
    json_t *enabled = json_array(), *entry;
    size_t i;
    json_array_foreach(all, i, entry) {
        if (i < MAX_BACKENDS && !value_is_on(json_object_get(entry, "disabled")) &&
            !value_is_on(json_object_get(entry, "disable")))
            json_array_append(enabled, entry);
    }
    return enabled;
}

// The entry's own number, or else the config file's.
static double backend_number(Translation *t, const json_t *entry, const char *key, double absent) {
    const char *text = value_text(t, json_object_get(entry, key));
    double number;
    return text_to_real(text ? text : setting_chosen(t, key), &number) ? number : absent;
}

// The file's sizes hold for each backend that has none, and only the backends say whether they crop.
static void check_downsampling(Translation *t, const json_t *backends) {
    size_t i;
    const json_t *entry;
    bool any_crops = false;
    json_array_foreach(backends, i, entry) {
        if (!value_is_on(json_object_get(entry, "crop")))
            continue;
        any_crops = true;
        // An entry that has both sizes is checked as part of the description.
        if (!(json_object_get(entry, "target_downsample_size") && json_object_get(entry, "resolution")) &&
            backend_number(t, entry, "target_downsample_size", 0) >
                backend_number(t, entry, "resolution", DEFAULT_SIDE_PX))
            translation_refuse(t, "target_downsample_size above the resolution, with crop,",
                               DOWNSAMPLE_REMEDY);
    }
    if (any_crops && setting_take(t, "target_downsample_size"))
        setting_take(t, "maximum_image_size");
}

static bool is_conditioning_of(const json_t *other, const json_t *entry) {
    const json_t *named = json_object_get(entry, "conditioning_data"), *id = json_object_get(other, "id");
    if (!value_is_on(named))
        return json_equal(json_object_get(other, "source_dataset_id"), json_object_get(entry, "id"));
    for (size_t i = 0; i < json_array_size(named) && i < MAX_COUNTED_REFERENCES; i++)
        if (json_equal(json_array_get(named, i), id))
            return true;
    return json_equal(named, id);
}

static int count_references(const json_t *backends, const json_t *entry) {
    int count = 0;
    size_t i;
    const json_t *other;
    json_array_foreach(backends, i, other) {
        const char *type = json_get_string(other, "conditioning_type");
        count += type && string_starts_with(type, "reference_") && count < MAX_COUNTED_REFERENCES &&
                 is_conditioning_of(other, entry);
    }
    return count;
}

static void take_references(Translation *t, const json_t *backends, bool plans) {
    int most = 0;
    double size = 0;
    size_t i;
    const json_t *entry;
    json_array_foreach(backends, i, entry) {
        int count = count_references(backends, entry);
        size = count > most ? backend_number(t, entry, "resolution", DEFAULT_SIDE_PX) : size;
        most = count > most ? count : most;
    }
    const char *key = "conditioning_multidataset_sampling";
    if (most > 1 && translation_decides(t, "sources") && strcmp(setting_chosen(t, key), "combined") != 0)
        translation_refuse(t, "drawing one of several references, as SimpleTuner does by default,",
                           translation_format(t, "to show them all together, set %s to combined", key));
    // No side is under 16 px, and no area is 16 megapixels.
    const char *side =
        translation_format(t, "%.0f", size < 16 ? simpletuner_side_px(size, SIDE_STEP_PX) : size);
    AUTO_FREE char *sides = NULL;
    while (plans && most-- > 0)
        string_join(&sides, ",", side);
    if (sides)
        setting_imply(t, true, "reference_resolution", sides);
}

void simpletuner_take_backends(Translation *t) {
    const char *name = setting_text(t, "data_backend_config");
    bool buckets = translation_decides(t, "sources"), plans = json_object_get(t->typed, "plan") != NULL;
    json_auto_t *backends = name && (buckets || plans) ? load_backends(t, name) : NULL;
    if (buckets)
        check_downsampling(t, backends);
    take_references(t, backends, plans);
}
