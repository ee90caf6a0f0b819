#include "base/files.h"
#include "base/memory.h"
#include "base/random.h"
#include "cache-format/keys.h"
#include "cache-format/record.h"

#include <math.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { LARGE = 100000 }; // floats: a dozen such records outgrow a new map twice

static Error error;
static char *folder, *data_file;
static Cache *cache;

static void reopen(CacheMode mode) {
    cache_close(cache);
    cache = cache_open(folder, mode, &error);
    assert_non_null(cache);
}

static void close_cache(void) {
    cache_close(cache);
    cache = NULL;
}

static int set_up(void **state) {
    (void)state;
    folder = mkdtemp(string_format("/tmp/dit-cache-XXXXXX"));
    data_file = path_join(folder, "data.mdb");
    reopen(CACHE_CREATE);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    close_cache();
    bool removed = path_remove_tree(folder, &error);
    free(data_file);
    free(folder);
    return !removed;
}

static void expect_failure(bool ok, const char *part) {
    assert_false(ok);
    if (!strstr(error.message, part))
        fail_msg("no \"%s\" in: %s", part, error.message);
}

static Hash key_of(int number) {
    return (Hash){{(uint8_t)number}};
}

static float *noise(int number) {
    float *values = NEW(float, LARGE);
    Random random = random_stream(1, RANDOM_NOISE, (uint64_t)number);
    random_fill_uniform(&random, values, LARGE, -1, 1);
    return values;
}

static bool put_noise(int first, int end) {
    bool ok = true;
    for (int i = first; ok && i < end; i++) {
        CacheTensor tensor = {"text", DTYPE_F32, 1, {LARGE}, noise(i)};
        ok = cache_put(cache, CACHE_TEXTS, key_of(i), &tensor, 1, &error) && cache_commit(cache, &error);
        free(tensor.data);
    }
    return ok;
}

static bool has_noise(int number) {
    float *expected = noise(number);
    CacheTensor tensor = {"text", DTYPE_F32, 1, {LARGE}, NEW(float, LARGE)};
    Error own;
    bool ok = cache_read(cache, CACHE_TEXTS, key_of(number), &tensor, 1, &own) &&
              memcmp(tensor.data, (void *)expected, LARGE * sizeof(float)) == 0;
    free(tensor.data);
    free(expected);
    return ok;
}

static void put_marker(CacheTable table, Hash key) {
    assert_true(
        cache_put(cache, table, key, &(CacheTensor){"x", DTYPE_I32, 0, {0}, &(int32_t){1}}, 1, &error));
    assert_true(cache_commit(cache, &error));
}

static void update(json_t *changes) {
    assert_true(cache_update_settings(cache, changes, &error));
    json_decref(changes);
}

// Runs `work` in another process, once `*gate` is closed. No cache may be open.
static pid_t start_writer(bool (*work)(void), int *gate) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        char byte;
        close(ends[1]);
        _exit(!(read(ends[0], &byte, 1) == 0 && (cache = cache_open(folder, CACHE_WRITE, &error)) && work()));
    }
    close(ends[0]);
    *gate = ends[1];
    return child;
}

static void finish_writer(pid_t child, int gate) {
    int status;
    close(gate);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static const SampleVariant variants[] = {{1, 2, 300, 200, false, 1}, {0, 0, 300, 200, true, 1}};
static const char *const captions[] = {"a bear", ""};
static const Sample bear = {
    "bear-80", "/photos/bear.png", {{7}}, 302, 204, 80,       96,       64, 3,   0.5F, true, true,
    false,     "/masks/bear.png",  {{9}}, 2,   2,   variants, captions, 0,  NULL};

static void tensors_come_back_in_the_type_asked_for(void **state) {
    (void)state;
    enum { COUNT = 5003 };
    float *values = noise(0), *widened = NEW(float, COUNT);
    uint16_t *halves = NEW(uint16_t, COUNT), *read_halves = NEW(uint16_t, COUNT);
    int32_t ids[] = {0, -1, 49407}, read_ids[3];
    dtype_convert(halves, DTYPE_BF16, values, DTYPE_F32, COUNT);
    const CacheTensor stored[] = {{"text", DTYPE_BF16, 2, {1, COUNT}, halves},
                                  {"pooled", DTYPE_F32, 1, {COUNT}, values},
                                  {"t5_ids", DTYPE_I32, 1, {3}, ids}};
    assert_true(cache_put(cache, CACHE_TEXTS, key_of(1), stored, 3, &error) && cache_commit(cache, &error));
    reopen(CACHE_READ);

    CacheTensor wanted[] = {{"t5_ids", DTYPE_I32, 1, {3}, read_ids},
                            {"pooled", DTYPE_BF16, 1, {COUNT}, read_halves},
                            {"text", DTYPE_F32, 2, {1, COUNT}, widened}};
    assert_true(cache_read(cache, CACHE_TEXTS, key_of(1), wanted, 3, &error));
    assert_memory_equal(read_ids, ids, sizeof ids);
    assert_memory_equal(read_halves, halves, COUNT * sizeof *halves);
    for (int i = 0; i < COUNT; i++)
        assert_true(widened[i] == bf16_to_float(halves[i]));

    expect_failure(cache_read(cache, CACHE_LATENTS, key_of(1), wanted, 1, &error), "dit-vae-encode");
    wanted[0].type = DTYPE_F32;
    expect_failure(cache_read(cache, CACHE_TEXTS, key_of(1), wanted, 1, &error), "unexpected type");
    wanted[1].shape[0] = 7;
    expect_failure(cache_read(cache, CACHE_TEXTS, key_of(1), wanted + 1, 1, &error), "[5003] where [7]");
    wanted[2].name[0] = 'n';
    expect_failure(cache_read(cache, CACHE_TEXTS, key_of(1), wanted + 2, 1, &error), "no tensor next");
    free(values);
    free(widened);
    free(halves);
    free(read_halves);
}

static void rows_are_counted_in_the_order_of_the_keys(void **state) {
    (void)state;
    enum { COUNT = 300, ABSENT = 7 }; // more than one batch of lookups
    float *values = noise(0);
    Hash keys[COUNT];
    int64_t rows[COUNT];
    for (int i = 0; i < COUNT; i++) {
        keys[i] = hash_bytes(&i, sizeof i);
        // The short ones lie inside the tree's pages, and the long ones on pages of their own.
        CacheTensor stored[] = {{"ids", DTYPE_F32, 1, {2}, values},
                                {"text", DTYPE_F32, 2, {i + 1, 4}, values}};
        assert_true(i == ABSENT || cache_put(cache, CACHE_TEXTS, keys[i], stored, 2, &error));
    }
    assert_true(cache_commit(cache, &error));
    reopen(CACHE_READ);
    assert_true(cache_count_rows(cache, CACHE_TEXTS, keys, COUNT, "text", rows, &error));
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(rows[i], i == ABSENT ? 0 : i + 1);
    expect_failure(cache_count_rows(cache, CACHE_TEXTS, keys, 1, "next", rows, &error), "no rows of next");
    free(values);
}

static void nothing_that_is_not_finite_is_stored(void **state) {
    (void)state;
    CacheTensor tensor = {CACHE_LATENT_STD, DTYPE_F32, 1, {LARGE}, noise(0)};
    ((float *)tensor.data)[LARGE - 1] = INFINITY;
    expect_failure(cache_put(cache, CACHE_LATENTS, key_of(1), &tensor, 1, &error), "not finite");
    free(tensor.data);
}

static void any_damage_to_a_record_is_noticed(void **state) {
    (void)state;
    float values[] = {1, 2, 3, 4, 5};
    const CacheTensor tensors[] = {{"a", DTYPE_F32, 1, {2}, values}, {"b", DTYPE_F32, 1, {3}, values + 2}};
    Bytes record = record_encode(key_of(1), tensors, 2);
    uint8_t *bytes = (uint8_t *)record.data;
    assert_true(record_decode(key_of(1), record, tensors, 2, &error));
    expect_failure(record_decode(key_of(2), record, tensors, 2, &error), "damaged");
    for (int64_t i = 0; i < record.size; i++) {
        expect_failure(record_decode(key_of(1), (Bytes){bytes, i}, tensors, 2, &error), "damaged");
        bytes[i] ^= 1;
        expect_failure(record_decode(key_of(1), record, tensors, 2, &error), "damaged");
        bytes[i] ^= 1;
    }
    bytes[record.size - 1] ^= 1; // in b, which a reader of a does not touch
    assert_true(record_decode(key_of(1), record, tensors, 1, &error));
    free(bytes);
}

static void a_record_claims_no_more_than_its_bytes_can_hold(void **state) {
    (void)state;
    enum { ENTRY_AT = 24, ENTRY_BYTES = 96, SHAPE_AT = ENTRY_AT + CACHE_NAME_BYTES + 8 };
    CacheTensor zeros = {"a", DTYPE_F32, 1, {4 * MIB}, NEW(float, 4 * MIB)};
    Hash key = key_of(1);
    Bytes record = record_encode(key, &zeros, 1);
    char *bytes = (char *)record.data;
    for (int64_t elements = 4 * MIB; elements <= 256 * MIB; elements *= 64) {
        memcpy(bytes + SHAPE_AT, &elements, sizeof elements);
        Hasher *hasher = hasher_new();
        hasher_add(hasher, key.bytes, sizeof key.bytes);
        hasher_add_int(hasher, 1);
        hasher_add(hasher, bytes + ENTRY_AT, ENTRY_BYTES);
        memcpy(bytes, hasher_finish(hasher).bytes, sizeof(Hash));
        assert_int_equal(record_describe(key, record, &(CacheRecord){0}, &error), elements == 4 * MIB);
    }
    free(bytes);
    free(zeros.data);
}

// The expected hashes were worked out from FORMAT.md alone. If they change, users' caches stop working.
static void keys_and_list_ids_follow_the_format(void **state) {
    (void)state;
    update(json_pack("{s:s, s:s}", CACHE_VAE_ID, "vae", CACHE_TEXT_ID, "text"));
    assert_string_equal(hash_hex(cache_latent_key(cache, &bear, 0)).text, "e8c3b1ceefe8b61e1dceee51806ac621");
    assert_string_equal(hash_hex(cache_text_key(cache, "a bear")).text, "45fdd2ebe50cf6977aa22b9eaa3ff53c");
    Sample moved = bear;
    moved.id = "moved";
    moved.path = "/elsewhere.png";
    Hash id;
    bool found;
    assert_true(cache_store_samples(cache, &moved, 1, NULL, &error) &&
                cache_current_list(cache, &id, &found, &error));
    assert_string_equal(hash_hex(id).text, "a34c6eb31afd12982028d85e7de54942");
}

static void lists_come_back_whole_and_old_ones_stay(void **state) {
    (void)state;
    SampleList first, second, old;
    expect_failure(cache_load_samples(cache, NULL, &first, &error), "dit-bucket");
    Sample two[] = {bear, bear};
    two[0].resolution = 512;
    two[0].variant_count = two[0].caption_count = 1;
    two[0].held_out = false;
    assert_true(cache_store_samples(cache, &bear, 1, NULL, &error) &&
                cache_load_samples(cache, NULL, &first, &error));
    assert_true(cache_store_samples(cache, two, 2, &first.id, &error));
    expect_failure(cache_store_samples(cache, two, 1, &first.id, &error), "another dit-bucket");
    reopen(CACHE_READ);
    assert_true(cache_load_samples(cache, NULL, &second, &error));
    assert_true(cache_load_samples(cache, &first.id, &old, &error));
    assert_true(old.count == 1 && second.count == 2 && !second.samples[0].held_out &&
                second.samples[0].regularization);

    const Sample *got = &second.samples[1];
    assert_memory_equal(&got->content, &bear.content, offsetof(Sample, held_out) - offsetof(Sample, content));
    assert_true(got->held_out && hash_equal(got->mask_content, bear.mask_content));
    assert_string_equal(got->id, bear.id);
    assert_string_equal(got->path, bear.path);
    assert_string_equal(got->mask_path, bear.mask_path);
    assert_true(got->variant_count == 2 && got->variants[0].y == 2 && got->variants[1].flip);
    assert_true(got->caption_count == 2 && strcmp(got->captions[0], "a bear") == 0 && !got->captions[1][0]);
    json_t *resolutions = json_pack("[ii]", 80, 512);
    assert_true(json_equal(json_object_get(cache_settings(cache), CACHE_RESOLUTIONS), resolutions));
    json_decref(resolutions);
    sample_list_free(&first);
    sample_list_free(&second);
    sample_list_free(&old);
}

static void an_incomplete_cache_names_the_command_that_mends_it(void **state) {
    (void)state;
    Sample sample = bear;
    sample.caption_count = 1;
    SampleList list = {.count = 1, .samples = &sample};
    put_marker(CACHE_LATENTS, cache_mask_key(&sample, 0));
    expect_failure(cache_check_complete(cache, &list, &error), "lacks a mask; run dit-bucket");
    put_marker(CACHE_LATENTS, cache_mask_key(&sample, 1));
    put_marker(CACHE_LATENTS, cache_latent_key(cache, &sample, 0));
    expect_failure(cache_check_complete(cache, &list, &error), "` and `dit-text-encode");
    put_marker(CACHE_TEXTS, cache_text_key(cache, "a bear"));
    expect_failure(cache_check_complete(cache, &list, &error), "1 of 1 samples have no latent");
    put_marker(CACHE_LATENTS, cache_latent_key(cache, &sample, 1));
    expect_failure(cache_check_complete(cache, &list, &error), "empty prompt");
    put_marker(CACHE_TEXTS, cache_text_key(cache, ""));
    assert_true(cache_check_complete(cache, &list, &error));
    update(json_pack("{s:s}", CACHE_TEXT_ID, "another encoder"));
    expect_failure(cache_check_complete(cache, &list, &error), "no encoded caption; run `dit-text-encode");
}

static bool set_text_settings(void) {
    return cache_update_settings(cache, json_pack("{s:s}", CACHE_TEXT_ID, "t"), &error) &&
           cache_append_prompts(cache, json_pack("[ss]", "a", "b"), &error);
}

static void two_writers_keep_each_others_settings(void **state) {
    (void)state;
    update(json_pack("{s:s}", "vae", "old"));
    close_cache();
    int gate;
    pid_t writer = start_writer(set_text_settings, &gate);
    reopen(CACHE_WRITE);
    finish_writer(writer, gate);
    update(json_pack("{s:s, s:n}", CACHE_VAE_ID, "v", "vae"));
    json_auto_t *prompts = json_pack("[ss]", "b", "c");
    assert_true(cache_append_prompts(cache, prompts, &error));
    assert_null(cache_setting_string(cache, CACHE_TEXT_ID));
    reopen(CACHE_READ);
    json_t *expected = json_pack("{s:s, s:s, s:[sss]}", CACHE_TEXT_ID, "t", CACHE_VAE_ID, "v",
                                 CACHE_VALIDATION_PROMPTS, "a", "b", "c");
    assert_true(json_equal(cache_settings(cache), expected));
    json_decref(expected);
}

static bool put_a_dozen(void) {
    return put_noise(1, 13);
}

static int64_t resident_kib_of_data_file(void) {
    char *maps;
    assert_true(file_read("/proc/self/smaps", 64 * MIB, &maps, NULL, &error));
    const char *mapping = strstr(maps, data_file), *field = mapping ? strstr(mapping, "Rss:") : NULL;
    int64_t kib = field ? strtoll(field + 4, NULL, 10) : -1;
    free(maps);
    return kib;
}

static void readers_follow_a_growing_cache_and_keep_no_pages(void **state) {
    (void)state;
    assert_true(put_noise(0, 1));
    close_cache();
    int gate, wrong = 0;
    pid_t writer = start_writer(put_a_dozen, &gate);
    reopen(CACHE_READ);
#pragma omp parallel for num_threads(3) reduction(+ : wrong)
    for (int thread = 0; thread < 3; thread++) {
        if (thread == 0)
            finish_writer(writer, gate);
        for (int i = 0; i < 100; i++) // enough for the map to be renewed among them
            wrong += !has_noise(0);
    }
    for (int i = 0; i < 13; i++)
        wrong += !has_noise(i);
    assert_int_equal(wrong, 0);
    assert_int_equal(resident_kib_of_data_file(), 0);
}

// The map doubles, so it is what passes the limit, at 32 MiB.
static bool write_past_the_address_space(void) {
    char sizes[128] = "";
    FILE *statm = fopen("/proc/self/statm", "re");
    if (!statm || !fgets(sizes, sizeof sizes, statm) || fclose(statm) != 0)
        return false;
    rlim_t limit = strtoull(sizes, NULL, 10) * (rlim_t)getpagesize() + 28 * MIB;
    return setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0 && !put_noise(0, 200) &&
           strstr(error.message, "ulimit -v") && !cache_commit(cache, &error) &&
           strstr(error.message, "ulimit -v");
}

static void a_map_that_could_not_grow_is_not_used_again(void **state) {
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    skip(); // the sanitizer maps memory of its own
#endif
    close_cache();
    int gate;
    pid_t writer = start_writer(write_past_the_address_space, &gate);
    finish_writer(writer, gate);
}

static void a_reader_creates_nothing(void **state) {
    (void)state;
    assert_true(put_noise(0, 1));
    close_cache();
    char *lock = path_join(folder, "lock.mdb");
    unlink(lock);
    reopen(CACHE_READ);
    assert_true(has_noise(0));
    close_cache();
    unlink(data_file);
    expect_failure(cache_open(folder, CACHE_READ, &error), "dit-bucket");
    expect_failure(cache_open(folder, CACHE_WRITE, &error), "dit-bucket");
    assert_false(path_exists(lock) || path_exists(data_file));
    free(lock);
}

static void a_half_copied_cache_is_refused(void **state) {
    (void)state;
    assert_true(put_noise(0, 3));
    int64_t bytes = cache_bytes(cache);
    close_cache();
    for (int64_t size = bytes - 1; size > 64 * KIB; size /= 2) {
        assert_int_equal(truncate(data_file, size), 0);
        expect_failure(cache_open(folder, CACHE_READ, &error), "cut short");
    }
    assert_int_equal(truncate(data_file, 100), 0);
    expect_failure(cache_open(folder, CACHE_CREATE, &error), "not a cache");
}

static bool write_next_version(Transaction *transaction, void *context, Error *failure) {
    (void)context;
    const uint32_t version = CACHE_FORMAT_VERSION + 1;
    return store_put(transaction, TABLE_META, bytes_of_text("version"), (Bytes){&version, 4}, NULL, failure);
}

static void a_newer_version_is_refused_by_name(void **state) {
    (void)state;
    close_cache();
    Store *store = store_open(folder, CACHE_WRITE, &error);
    assert_true(store_change(store, write_next_version, NULL, &error));
    store_close(store);
    expect_failure(cache_open(folder, CACHE_READ, &error), "format version 4");
    expect_failure(cache_open(folder, CACHE_CREATE, &error), "format version 4");
}

static bool read_version(Transaction *transaction, void *version, Error *failure) {
    Bytes value;
    bool ok = store_get(transaction, TABLE_META, bytes_of_text("version"), &value, failure);
    memcpy(version, value.data, sizeof(uint32_t));
    return ok;
}

static uint32_t version_after_storing(Sample sample) {
    assert_true(cache_store_samples(cache, &sample, 1, NULL, &error));
    close_cache();
    uint32_t version;
    Store *store = store_open(folder, CACHE_READ, &error);
    assert_true(store_view(store, read_version, &version, &error));
    store_close(store);
    reopen(CACHE_WRITE);
    return version;
}

// An older dit would train on the pairs without their references.
static void references_raise_the_version_for_good(void **state) {
    (void)state;
    Sample plain = bear, pair = bear;
    plain.mask_content = (Hash){0};
    pair.reference_count = 1;
    pair.references = &bear;
    assert_int_equal(version_after_storing(plain), 1);
    assert_int_equal(version_after_storing(bear), 2);
    assert_int_equal(version_after_storing(pair), 3);
    assert_int_equal(version_after_storing(bear), 3);
}

#define CACHE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {CACHE_TEST(tensors_come_back_in_the_type_asked_for),
                                       CACHE_TEST(rows_are_counted_in_the_order_of_the_keys),
                                       CACHE_TEST(nothing_that_is_not_finite_is_stored),
                                       cmocka_unit_test(any_damage_to_a_record_is_noticed),
                                       cmocka_unit_test(a_record_claims_no_more_than_its_bytes_can_hold),
                                       CACHE_TEST(keys_and_list_ids_follow_the_format),
                                       CACHE_TEST(lists_come_back_whole_and_old_ones_stay),
                                       CACHE_TEST(an_incomplete_cache_names_the_command_that_mends_it),
                                       CACHE_TEST(two_writers_keep_each_others_settings),
                                       CACHE_TEST(readers_follow_a_growing_cache_and_keep_no_pages),
                                       CACHE_TEST(a_map_that_could_not_grow_is_not_used_again),
                                       CACHE_TEST(a_reader_creates_nothing),
                                       CACHE_TEST(a_half_copied_cache_is_refused),
                                       CACHE_TEST(a_newer_version_is_refused_by_name),
                                       CACHE_TEST(references_raise_the_version_for_good)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
