#include "base/files.h"
#include "base/memory.h"
#include "model_files/provenance.h"
#include "tests/unit/support.h"

#include <unistd.h>

// A model that is only a CLIP tokenizer, which is enough to have a fingerprint.
static void put_model(const char *folder, const char *vocabulary) {
    char *vocab = path_join(folder, "tokenizer/vocab.json");
    char *merges = path_join(folder, "tokenizer/merges.txt");
    put_text(vocab, vocabulary);
    put_text(merges, "#version: 0.2\n");
    free(vocab);
    free(merges);
}

static Cache *cache_made_with(ModelOptions options) {
    Error error;
    ModelSource *source;
    assert_ok(model_source_open(&options, &source, &error));
    json_t *settings = model_source_to_json(source);
    Hasher *hasher = hasher_new();
    assert_ok(provenance_record(source, "tokenizer", settings, hasher, &error));
    hasher_finish(hasher);
    Cache *cache = cache_open("cache", CACHE_CREATE, &error);
    assert_ok(cache && cache_update_settings(cache, settings, &error));
    json_decref(settings);
    model_source_close(source);
    return cache;
}

static void a_changed_part_is_refused_and_an_absent_one_passes(void **state) {
    (void)state;
    put_model("model", "{\"a\": 0}");
    put_model("copy", "{\"a\": 0}");
    put_model("other", "{\"b\": 0}");
    Cache *cache = cache_made_with((ModelOptions){.model = "model"});
    Error error;
    assert_ok(provenance_check(cache, &(ModelOptions){0}, &error));
    assert_ok(provenance_check(cache, &(ModelOptions){.model = "copy"}, &error));
    assert_refused(provenance_check(cache, &(ModelOptions){.model = "other"}, &error),
                   "`dit-text-encode --cache cache --model other`");
    put_model("model", "{\"c\": 0}");
    assert_refused(provenance_check(cache, &(ModelOptions){0}, &error), "another CLIP tokenizer");
    assert_int_equal(unlink("model/tokenizer/vocab.json"), 0);
    assert_ok(provenance_check(cache, &(ModelOptions){0}, &error));
    cache_close(cache);
}

static void a_separate_part_outlasts_a_new_model_flag(void **state) {
    (void)state;
    put_model("model", "{\"a\": 0}");
    put_model("copy", "{\"a\": 0}");
    put_model("part", "{\"b\": 0}");
    Cache *cache = cache_made_with((ModelOptions){.model = "model", .parts[PART_TOKENIZER] = "part"});
    Error error;
    assert_ok(provenance_check(cache, &(ModelOptions){.model = "copy"}, &error));
    assert_refused(provenance_check(cache, &(ModelOptions){.parts[PART_TOKENIZER] = "copy"}, &error),
                   "--tokenizer copy");
    cache_close(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(a_changed_part_is_refused_and_an_absent_one_passes),
                                       scratch_test(a_separate_part_outlasts_a_new_model_flag)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
