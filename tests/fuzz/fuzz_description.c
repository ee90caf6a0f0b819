// Other trainers' dataset descriptions, down to each entry's checked settings; and the names of kohya's
// folders.

#include "base/files.h"
#include "base/memory.h"
#include "dataset/files/musubi_files.h"
#include "dataset/sources/description.h"
#include "dataset/subset.h"

#include "tests/fuzz/support.h"

static void check_entry(const json_t *settings) {
    Error error = {0};
    Subset subset;
    Options *options = NULL;
    Pool pool = {0};
    if (fuzz_check(subset_parse(settings, &subset, &options, &error), &error)) {
        fuzz_require(subset.sources.count > 0, "an entry names its folder");
        fuzz_check(subset_normalize(&subset, &pool, &error), &error);
    }
    pool_free(&pool);
    options_free(options);
}

static void check_path(const uint8_t *data, size_t size, KohyaFolders mode) {
    Pool pool = {0};
    const char *shown = pool_format(&pool, "%.*s/a.png", (int)size, (const char *)data);
    SubsetImage image = {
        .found = {.shown = shown, .depth = 3}, .subset = &(Subset){.kohya_folders = mode}, .repeats = 1};
    kohya_folders_apply(&image, 1, &pool);
    fuzz_require(image.repeats > 0 || image.unused, "an image comes at least once, or is passed over");
    pool_free(&pool);
}

static void check_listing(const char *path) {
    Pool pool = {0};
    Error error = {0};
    ListedFiles listed;
    bool ok = path_exists(path) && fuzz_check(listed_files_load(path, &pool, &listed, &error), &error);
    for (int64_t i = 0; ok && i < listed.images.count; i++)
        fuzz_require(listed.references[i].count <= SAMPLE_MAX_REFERENCES, "an image's references fit");
    pool_free(&pool);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"d.toml", "d.json", "d.yaml", "list.jsonl", NULL};
    check_path(data, size, KOHYA_FOLDERS_AUTO);
    check_path(data, size, KOHYA_FOLDERS_ALWAYS);
    fuzz_unpack(data, size, names);
    check_listing("list.jsonl");
    for (const char *const *name = names; *name; name++) {
        Error error = {0};
        Description description = {0};
        bool ok = path_exists(*name) && fuzz_check(description_load(*name, &description, &error), &error);
        for (size_t i = 0; ok && i < json_array_size(description.subsets); i++)
            check_entry(json_object_get(json_array_get(description.subsets, i), "settings"));
        description_free(&description);
    }
    return 0;
}
