// The cache's values: an input is read as a record of tensors, and as a sample list.
#include "base/memory.h"
#include "cache-format/handle.h"
#include "cache-format/record.h"
#include "cache-format/samples.h"

#include "tests/fuzz/support.h"

static const Hash KEY;
static Cache *cache;

static bool put_list(Transaction *transaction, void *bytes, Error *error) {
    return store_put(transaction, TABLE_LISTS, bytes_of_hash(&KEY), *(Bytes *)bytes, NULL, error);
}

static bool save_list(Transaction *transaction, void *id, Error *error) {
    Bytes bytes;
    fuzz_require(store_get(transaction, TABLE_LISTS, bytes_of_hash(id), &bytes, error), "the list is there");
    fuzz_write("../corpus/list", bytes.data, (size_t)bytes.size);
    return true;
}

int LLVMFuzzerInitialize(int *argc, char ***argv);

// The seeds are what the library itself writes.
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc;
    (void)argv;
    Error error;
    Sample sample = {.id = "a",
                     .path = "/a.png",
                     .bucket_width = 64,
                     .bucket_height = 64,
                     .repeats = 1,
                     .variant_count = 1,
                     .caption_count = 2,
                     .variants = &(SampleVariant){.width = 64},
                     .captions = (const char *[]){"a dog", ""}};
    cache = cache_open("cache", CACHE_CREATE, &error);
    Hash id;
    bool found;
    fuzz_require(cache && cache_store_samples(cache, &sample, 1, NULL, &error) &&
                     cache_current_list(cache, &id, &found, &error) &&
                     store_view(cache->store, save_list, &id, &error),
                 "a list is stored");
    float values[] = {1, 2, 3, 4, 5, 6};
    CacheTensor tensors[] = {{"text", DTYPE_BF16, 2, {3, 4}, values}, {"pooled", DTYPE_F32, 1, {6}, values}};
    Bytes record = record_encode(KEY, tensors, COUNT_OF(tensors));
    fuzz_write("../corpus/record", record.data, (size_t)record.size);
    free((void *)record.data);
    return 0;
}

static void read_tensors(Bytes bytes, CacheRecord *record) {
    Error error = {0};
    for (CacheTensor *tensor = record->tensors; tensor < record->tensors + record->count; tensor++) {
        if (record_tensor_bytes(tensor) > MIB)
            continue;
        if (tensor->type == DTYPE_BF16 || tensor->type == DTYPE_F16)
            tensor->type = DTYPE_F32;
        tensor->data = NEW(char, record_tensor_bytes(tensor));
        fuzz_check(record_decode(KEY, bytes, tensor, 1, &error), &error);
        free(tensor->data);
    }
}

static void read_list(void) {
    Error error = {0};
    SampleList list;
    if (!fuzz_check(cache_load_samples(cache, &KEY, &list, &error), &error))
        return;
    for (const Sample *sample = list.samples; sample < list.samples + list.count; sample++)
        fuzz_require(sample->variant_count > 0 && sample->caption_count > 0 &&
                         strlen(sample->captions[sample->caption_count - 1]) + strlen(sample->mask_path) <
                             GIB,
                     "a sample is whole");
    sample_list_free(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error = {0};
    Bytes bytes = {data, (int64_t)size};
    CacheRecord record;
    if (!fuzz_check(record_describe(KEY, bytes, &record, &error), &error))
        return 0;
    read_tensors(bytes, &record);
    fuzz_require(store_change(cache->store, put_list, &bytes, &error), "the input is stored");
    read_list();
    return 0;
}
