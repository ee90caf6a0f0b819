#include "cache-format/samples.h"

#include "base/memory.h"
#include "cache-format/handle.h"
#include "cache-format/record.h"

#include <assert.h>

#define CURRENT_KEY "current"

// A list is a record with these tensors. One without references ends at LABELS. All but that and
// REFERENCE_PATHS make its id.
enum {
    ROWS,
    WEIGHTS,
    CONTENTS,
    VARIANTS,
    CAPTIONS,
    LABELS,
    REFERENCES,
    REFERENCE_CONTENTS,
    REFERENCE_VARIANTS,
    REFERENCE_PATHS,
    COLUMN_COUNT
};
enum { FLAG_HELD_OUT = 1, FLAG_REGULARIZATION = 2, FLAG_CLASS_COPY = 4 };

typedef struct {
    int32_t width, height, resolution, bucket_width, bucket_height, repeats, flags, variant_count,
        caption_count;
} SampleRow;

typedef struct {
    Hash image, mask;
} ContentRow;

typedef struct {
    int32_t sample, width, height, bucket_width, bucket_height, variant_count;
} ReferenceRow;

// Each is [rows, fields].
static const CacheTensor blank_columns[COLUMN_COUNT] = {
    {"samples", DTYPE_I32, 2, {0, sizeof(SampleRow) / sizeof(int32_t)}, NULL},
    {"loss_weights", DTYPE_F32, 2, {0, 1}, NULL},
    {"contents", DTYPE_U8, 2, {0, sizeof(ContentRow)}, NULL},
    {"variants", DTYPE_I32, 2, {0, sizeof(SampleVariant) / sizeof(int32_t)}, NULL},
    {"captions", DTYPE_U8, 2, {0, 1}, NULL},
    {"labels", DTYPE_U8, 2, {0, 1}, NULL},
    {"references", DTYPE_I32, 2, {0, sizeof(ReferenceRow) / sizeof(int32_t)}, NULL},
    {"reference_contents", DTYPE_U8, 2, {0, sizeof(Hash)}, NULL},
    {"reference_variants", DTYPE_I32, 2, {0, sizeof(SampleVariant) / sizeof(int32_t)}, NULL},
    {"reference_paths", DTYPE_U8, 2, {0, 1}, NULL},
};

struct SampleStorage {
    CacheTensor columns[COLUMN_COUNT];
    const char **captions;
    Sample *references;
};

static int stored_columns(const CacheTensor *columns) {
    return columns[REFERENCES].shape[0] ? COLUMN_COUNT : REFERENCES;
}

static void allocate_columns(CacheTensor *columns) {
    for (int i = 0; i < COLUMN_COUNT; i++)
        columns[i].data = NEW(char, record_tensor_bytes(&columns[i]));
}

static void free_columns(CacheTensor *columns) {
    for (int i = 0; i < COLUMN_COUNT; i++)
        free(columns[i].data);
}

// In a column with no data, this only counts.
static void add_rows(CacheTensor *column, const void *rows, int64_t count) {
    int64_t used = record_tensor_bytes(column);
    column->shape[0] += count;
    if (column->data)
        memcpy((char *)column->data + used, rows, (size_t)(record_tensor_bytes(column) - used));
}

static void add_string(CacheTensor *column, const char *text) {
    add_rows(column, text, (int64_t)strlen(text) + 1);
}

// To the sample that was added last.
static void add_reference(CacheTensor *columns, const Sample *reference) {
    ReferenceRow row = {(int32_t)columns[ROWS].shape[0] - 1,
                        reference->width,
                        reference->height,
                        reference->bucket_width,
                        reference->bucket_height,
                        reference->variant_count};
    add_rows(&columns[REFERENCES], &row, 1);
    add_rows(&columns[REFERENCE_CONTENTS], &reference->content, 1);
    add_rows(&columns[REFERENCE_VARIANTS], reference->variants, reference->variant_count);
    add_string(&columns[REFERENCE_PATHS], reference->path);
}

static void add_sample(CacheTensor *columns, const Sample *sample) {
    assert(sample->variant_count > 0 && sample->caption_count > 0 && sample->repeats > 0);
    int flags = (sample->held_out ? FLAG_HELD_OUT : 0) | (sample->regularization ? FLAG_REGULARIZATION : 0) |
                (sample->class_copy ? FLAG_CLASS_COPY : 0);
    SampleRow row = {
        sample->width,   sample->height, sample->resolution,    sample->bucket_width, sample->bucket_height,
        sample->repeats, flags,          sample->variant_count, sample->caption_count};
    add_rows(&columns[ROWS], &row, 1);
    add_rows(&columns[WEIGHTS], &sample->loss_weight, 1);
    add_rows(&columns[CONTENTS], &(ContentRow){sample->content, sample->mask_content}, 1);
    add_rows(&columns[VARIANTS], sample->variants, sample->variant_count);
    for (int i = 0; i < sample->caption_count; i++)
        add_string(&columns[CAPTIONS], sample->captions[i]);
    add_string(&columns[LABELS], sample->id);
    add_string(&columns[LABELS], sample->path);
    add_string(&columns[LABELS], sample->mask_path ? sample->mask_path : "");
    for (int i = 0; i < sample->reference_count; i++)
        add_reference(columns, &sample->references[i]);
}

static bool make_columns(CacheTensor *columns, const Sample *samples, int64_t count, Error *error) {
    memcpy(columns, blank_columns, sizeof blank_columns);
    for (int64_t i = 0; i < count; i++)
        add_sample(columns, &samples[i]);
    for (int i = 0; i < COLUMN_COUNT; i++)
        if (record_tensor_bytes(&columns[i]) > RECORD_MAX_TENSOR_BYTES)
            return fail(error, "the sample list's %s take over 2 GiB; use fewer images or resolutions",
                        columns[i].name);
    allocate_columns(columns);
    for (int i = 0; i < COLUMN_COUNT; i++)
        columns[i].shape[0] = 0;
    for (int64_t i = 0; i < count; i++)
        add_sample(columns, &samples[i]);
    return true;
}

static Hash list_id(const CacheTensor *columns) {
    Hasher *hasher = hasher_new();
    for (int i = 0; i < stored_columns(columns); i++) {
        if (i == LABELS || i == REFERENCE_PATHS)
            continue;
        hasher_add_int(hasher, record_tensor_bytes(&columns[i]));
        hasher_add(hasher, columns[i].data, record_tensor_bytes(&columns[i]));
    }
    return hasher_finish(hasher);
}

static json_t *resolutions_of(const Sample *samples, int64_t count) {
    json_t *resolutions = json_array();
    for (int64_t i = 0; i < count; i++) {
        size_t at = 0, size = json_array_size(resolutions);
        while (at < size && json_integer_value(json_array_get(resolutions, at)) < samples[i].resolution)
            at++;
        if (json_integer_value(json_array_get(resolutions, at)) != samples[i].resolution)
            json_array_insert_new(resolutions, at, json_integer(samples[i].resolution));
    }
    return resolutions;
}

bool cache_current_list(Cache *cache, Hash *id, bool *found, Error *error) {
    return store_view_hash(cache->store, bytes_of_text(CURRENT_KEY), id, found, error);
}

typedef struct {
    Cache *cache;
    const Hash *extends;
    Hash id;
    Bytes record;
    const json_t *settings;
    uint32_t version; // the lowest that describes it
} NewList;

static bool store_action(Transaction *transaction, void *context, Error *error) {
    const NewList *list = context;
    Cache *cache = list->cache;
    Hash current;
    bool found;
    if (!store_get_hash(transaction, bytes_of_text(CURRENT_KEY), &current, &found, error))
        return false;
    if (list->extends && !hash_equal(current, *list->extends))
        return fail_try_again(
            error, "cache %s: another dit-bucket has just changed the sample list; run this one again",
            cache->folder);
    Bytes id = bytes_of_hash(&list->id);
    return store_put(transaction, TABLE_LISTS, id, list->record, &cache->changed, error) &&
           store_put(transaction, TABLE_META, bytes_of_text(CURRENT_KEY), id, &cache->changed, error) &&
           store_raise_version(transaction, list->version, error) &&
           settings_apply(cache, transaction, list->settings, error);
}

bool cache_store_samples(Cache *cache, const Sample *samples, int64_t count, const Hash *extends,
                         Error *error) {
    assert(count > 0);
    CacheTensor columns[COLUMN_COUNT];
    if (!make_columns(columns, samples, count, error))
        return false;
    json_auto_t *settings = json_pack("{s:o}", CACHE_RESOLUTIONS, resolutions_of(samples, count));
    NewList list = {cache, extends, list_id(columns), .settings = settings, .version = CACHE_FIRST_VERSION};
    for (int64_t i = 0; i < count; i++)
        if (samples[i].reference_count || samples[i].class_copy)
            list.version = CACHE_REFERENCES_VERSION;
        else if (sample_has_mask(&samples[i]) && list.version < CACHE_MASKS_VERSION)
            list.version = CACHE_MASKS_VERSION;
    list.record = record_encode(list.id, columns, stored_columns(columns));
    free_columns(columns);
    bool ok = store_change(cache->store, store_action, &list, error);
    free((void *)list.record.data);
    return ok;
}

// The number of strings in a column, or -1 if its last one has no end.
static int64_t count_strings(const CacheTensor *column) {
    const char *text = column->data, *end = text + column->shape[0];
    if (text == end || end[-1] != '\0')
        return -1;
    int64_t count = 0;
    for (; text < end; text += strlen(text) + 1)
        count++;
    return count;
}

static bool columns_agree(const CacheTensor *columns) {
    int64_t count = columns[ROWS].shape[0], variants = 0, captions = 0;
    const SampleRow *rows = columns[ROWS].data;
    for (const SampleRow *row = rows; row < rows + count; row++) {
        if (row->variant_count < 1 || row->caption_count < 1 || row->repeats < 1 || row->bucket_width < 1 ||
            row->bucket_height < 1)
            return false;
        variants += row->variant_count;
        captions += row->caption_count;
    }
    return columns[WEIGHTS].shape[0] == count && columns[CONTENTS].shape[0] == count &&
           columns[VARIANTS].shape[0] == variants && count_strings(&columns[CAPTIONS]) == captions &&
           count_strings(&columns[LABELS]) == 3 * count;
}

static bool references_agree(const CacheTensor *columns) {
    int64_t count = columns[REFERENCES].shape[0], variants = 0, of_sample = 0;
    const SampleRow *samples = columns[ROWS].data;
    const ReferenceRow *rows = columns[REFERENCES].data;
    for (const ReferenceRow *row = rows; row < rows + count; row++) {
        int32_t previous = row > rows ? row[-1].sample : 0;
        of_sample = row->sample == previous ? of_sample + 1 : 1;
        if (row->sample < previous || row->sample >= columns[ROWS].shape[0] ||
            of_sample > SAMPLE_MAX_REFERENCES || row->bucket_width < 1 || row->bucket_height < 1 ||
            (row->variant_count != 1 && row->variant_count != samples[row->sample].variant_count))
            return false;
        variants += row->variant_count;
    }
    return columns[REFERENCE_CONTENTS].shape[0] == count &&
           columns[REFERENCE_VARIANTS].shape[0] == variants &&
           (count == 0 || count_strings(&columns[REFERENCE_PATHS]) == count);
}

static const char *next_string(const char **cursor) {
    const char *text = *cursor;
    *cursor += strlen(text) + 1;
    return text;
}

static void unpack_samples(SampleList *list) {
    const CacheTensor *columns = list->storage->columns;
    const SampleVariant *variants = columns[VARIANTS].data;
    const char *texts = columns[CAPTIONS].data, *labels = columns[LABELS].data;
    const char **captions = list->storage->captions = NEW(const char *, count_strings(&columns[CAPTIONS]));
    list->count = columns[ROWS].shape[0];
    list->samples = NEW(Sample, list->count);
    for (int64_t i = 0; i < list->count; i++) {
        const SampleRow *row = (const SampleRow *)columns[ROWS].data + i;
        const ContentRow *contents = (const ContentRow *)columns[CONTENTS].data + i;
        Sample *sample = &list->samples[i];
        *sample = (Sample){.content = contents->image,
                           .width = row->width,
                           .height = row->height,
                           .resolution = row->resolution,
                           .bucket_width = row->bucket_width,
                           .bucket_height = row->bucket_height,
                           .repeats = row->repeats,
                           .loss_weight = ((const float *)columns[WEIGHTS].data)[i],
                           .held_out = row->flags & FLAG_HELD_OUT,
                           .regularization = row->flags & FLAG_REGULARIZATION,
                           .class_copy = row->flags & FLAG_CLASS_COPY,
                           .mask_content = contents->mask,
                           .variant_count = row->variant_count,
                           .caption_count = row->caption_count,
                           .variants = variants,
                           .captions = captions};
        sample->id = next_string(&labels);
        sample->path = next_string(&labels);
        sample->mask_path = next_string(&labels);
        variants += row->variant_count;
        for (int caption = 0; caption < row->caption_count; caption++)
            *captions++ = next_string(&texts);
    }
}

static void unpack_references(SampleList *list) {
    const CacheTensor *columns = list->storage->columns;
    const SampleVariant *variants = columns[REFERENCE_VARIANTS].data;
    const char *paths = columns[REFERENCE_PATHS].data;
    Sample *references = list->storage->references = NEW(Sample, columns[REFERENCES].shape[0]);
    for (int64_t i = 0; i < columns[REFERENCES].shape[0]; i++) {
        const ReferenceRow *row = (const ReferenceRow *)columns[REFERENCES].data + i;
        references[i] = (Sample){.path = next_string(&paths),
                                 .content = ((const Hash *)columns[REFERENCE_CONTENTS].data)[i],
                                 .width = row->width,
                                 .height = row->height,
                                 .bucket_width = row->bucket_width,
                                 .bucket_height = row->bucket_height,
                                 .variant_count = row->variant_count,
                                 .variants = variants};
        variants += row->variant_count;
        Sample *sample = &list->samples[row->sample];
        if (sample->reference_count++ == 0)
            sample->references = &references[i];
    }
}

static bool decode_list(Bytes bytes, SampleList *list, Error *error) {
    CacheRecord record;
    if (!record_describe(list->id, bytes, &record, error))
        return false;
    list->storage = NEW(struct SampleStorage, 1);
    CacheTensor *columns = list->storage->columns;
    memcpy(columns, blank_columns, sizeof blank_columns);
    for (int i = 0; i < COLUMN_COUNT; i++)
        for (const CacheTensor *stored = record.tensors; stored < record.tensors + record.count; stored++)
            if (strcmp(stored->name, columns[i].name) == 0 && stored->rank == 2 &&
                stored->shape[1] == columns[i].shape[1])
                columns[i].shape[0] = stored->shape[0];
    allocate_columns(columns);
    if (!record_decode(list->id, bytes, columns, stored_columns(columns), error))
        return false;
    if (!columns_agree(columns) || !references_agree(columns))
        return fail(error, "is damaged");
    unpack_samples(list);
    unpack_references(list);
    return true;
}

typedef struct {
    const char *folder;
    SampleList *list;
} Loading;

static bool load_action(Transaction *transaction, void *context, Error *error) {
    const Loading *loading = context;
    Bytes bytes;
    if (!store_get(transaction, TABLE_LISTS, bytes_of_hash(&loading->list->id), &bytes, error))
        return false;
    Error cause = {.message = "is missing"};
    return (bytes.data && decode_list(bytes, loading->list, &cause)) ||
           fail(error, "cache %s: sample list %s %s; run " BUCKET_AGAIN, loading->folder,
                hash_hex(loading->list->id).text, cause.message);
}

bool cache_load_samples(Cache *cache, const Hash *id, SampleList *list, Error *error) {
    *list = (SampleList){0};
    bool found = true;
    if (id)
        list->id = *id;
    else if (!cache_current_list(cache, &list->id, &found, error))
        return false;
    if (!found)
        return fail(error, "cache %s has no samples; run `dit-bucket FOLDER --cache %s`", cache->folder,
                    cache->folder_word);
    if (store_view(cache->store, load_action, &(Loading){cache->folder, list}, error))
        return true;
    sample_list_free(list);
    return false;
}

void sample_list_free(SampleList *list) {
    if (list->storage) {
        free_columns(list->storage->columns);
        free(list->storage->captions);
        free(list->storage->references);
        free(list->storage);
    }
    free(list->samples);
    *list = (SampleList){0};
}
