#include "checkpoint/run_images.h"

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"

// The file has a line for each image, since a dataset may have more of them than a JSON file may have values.
#define TRAINED "trained  "
#define HELD_OUT "held-out "
#define UNKNOWN TRAINED "unknown"
enum { LABEL_BYTES = sizeof TRAINED - 1, LINE_BYTES = LABEL_BYTES + sizeof(HashText) };

static int by_bytes(const void *a, const void *b) {
    return memcmp(a, b, sizeof(Hash));
}

static bool set_has(const ImageSet *set, Hash content) {
    return set->count && bsearch(&content, set->items, (size_t)set->count, sizeof(Hash), by_bytes);
}

// Sorts the set, and drops repeats and what is in `without`.
static void set_normalize(ImageSet *set, const ImageSet *without) {
    if (set->count)
        qsort(set->items, (size_t)set->count, sizeof(Hash), by_bytes);
    ImageSet kept = {0};
    for (int64_t i = 0; i < set->count; i++)
        if (!(i && hash_equal(set->items[i], set->items[i - 1])) && !set_has(without, set->items[i]))
            APPEND(kept.items, kept.count, set->items[i]);
    free(set->items);
    *set = kept;
}

static void add_image(RunImages *images, Hash content, bool held_out) {
    ImageSet *set = held_out ? &images->held_out : &images->trained;
    APPEND(set->items, set->count, content);
}

static void normalize(RunImages *images) {
    set_normalize(&images->trained, &(ImageSet){0});
    set_normalize(&images->held_out, images->has_unknown ? &images->held_out : &images->trained);
}

bool run_images_has_trained(const RunImages *images, Hash content) {
    return set_has(&images->trained, content);
}

bool run_images_holds_out(const RunImages *images, Hash content) {
    return set_has(&images->held_out, content);
}

void run_images_add(RunImages *images, const SampleList *list) {
    for (const Sample *sample = list->samples; sample < list->samples + list->count; sample++)
        add_image(images, sample->content, sample->held_out);
    normalize(images);
}

static bool read_record(const char *path, RunImages *images, Error *error) {
    AUTO_FREE char *text = NULL;
    if (!file_read(path, 4 * GIB, &text, NULL, error))
        return false;
    for (char *rest = text, *line; (line = strtok_r(rest, "\n", &rest));) {
        bool held_out = string_starts_with(line, HELD_OUT);
        Hash content;
        if (strcmp(line, UNKNOWN) == 0)
            images->has_unknown = true;
        else if ((held_out || string_starts_with(line, TRAINED)) &&
                 hash_from_hex(line + LABEL_BYTES, &content))
            add_image(images, content, held_out);
        else
            return fail(error, "%s is damaged; copy the one from the newest checkpoint over it", path);
    }
    return true;
}

static void add_named_list(RunImages *images, Cache *cache, const char *folder, const char *record_name) {
    json_auto_t *record = json_load_kept(folder, record_name);
    const char *name = json_get_string(json_object_get(record, "settings"), "samples");
    SampleList list = {0};
    Hash id;
    Error missing;
    if (name && hash_from_hex(name, &id) && cache_load_samples(cache, &id, &list, &missing))
        run_images_add(images, &list);
    else if (name)
        images->has_unknown = true;
    sample_list_free(&list);
}

// The first release kept no run-images.txt, but the settings of a run and of its checkpoints name sample
// lists.
static void add_named_lists(RunImages *images, Cache *cache, const char *folder) {
    AUTO_FREE char *absolute = path_absolute(folder), *parent = path_directory(absolute);
    bool is_run = directory_has(folder, RUN_RECORD_FILE);
    int64_t last_step = is_run ? INT64_MAX : checkpoint_name_step(path_name(absolute));
    add_named_list(images, cache, folder, is_run ? RUN_RECORD_FILE : CHECKPOINT_RECORD_FILE);
    AUTO_SAVED SavedList saved = run_list_checkpoints(is_run ? folder : parent);
    for (int64_t i = 0; i < saved.count; i++)
        if (saved.items[i].step < last_step)
            add_named_list(images, cache, saved.items[i].path, CHECKPOINT_RECORD_FILE);
}

bool run_images_load(const char *folder, Cache *cache, RunImages *images, Error *error) {
    *images = (RunImages){0};
    AUTO_FREE char *path = path_join(folder, RUN_IMAGES_FILE);
    bool ok = true;
    if (path_exists(path))
        ok = read_record(path, images, error);
    else
        add_named_lists(images, cache, folder);
    normalize(images);
    return ok;
}

bool run_images_add_origin(RunImages *images, const char *path, Cache *cache, Error *error) {
    AUTO_FREE char *folder = path ? run_around(path, true) : NULL;
    RunImages origin = {0};
    bool ok = !folder || run_images_load(folder, cache, &origin, error);
    for (int64_t i = 0; ok && i < origin.trained.count; i++)
        add_image(images, origin.trained.items[i], false);
    normalize(images);
    run_images_release(&origin);
    return ok;
}

static char *print_set(char *end, const char *label, const ImageSet *set) {
    for (int64_t i = 0; i < set->count; i++)
        end += snprintf(end, LINE_BYTES + 1, "%s%s\n", label, hash_hex(set->items[i]).text);
    return end;
}

bool run_images_save(const RunImages *images, const char *folder, Error *error) {
    AUTO_FREE char *text = NEW(char, (images->trained.count + images->held_out.count + 1) * LINE_BYTES);
    char *end = stpcpy(text, images->has_unknown ? UNKNOWN "\n" : "");
    end = print_set(print_set(end, TRAINED, &images->trained), HELD_OUT, &images->held_out);
    AUTO_FREE char *path = path_join(folder, RUN_IMAGES_FILE);
    return file_write_atomic(path, text, end - text, error);
}

void run_images_release(RunImages *images) {
    free(images->trained.items);
    free(images->held_out.items);
    *images = (RunImages){0};
}
