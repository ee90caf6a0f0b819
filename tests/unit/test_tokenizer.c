// Compares the tokenizers with transformers' on the cases that tests/tokenizers/generate.py wrote: the stored
// ones, or those in the folder that the first argument names.
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "tests/unit/support.h"
#include "text/tokenizer.h"

#include <string.h>
#include <unistd.h>

#define REAL_FOLDER "../shared/data/models/tokenizers"

enum { MAX_LENGTH = 512, MAX_SHOWN = 10 };

typedef struct {
    const char *name;
    bool real;
    int64_t length;
    size_t column; // of cases.jsonl
} Subject;

static const char *cases_folder = "tests/tokenizers/cases";

static bool open_folder(const char *folder, Tokenizer **tokenizer, Error *error) {
    char *vocab = path_join(folder, "vocab.json");
    char *merges = path_join(folder, "merges.txt");
    char *whole = path_join(folder, "tokenizer.json");
    bool ok = path_exists(vocab)                  ? tokenizer_open_clip(vocab, merges, tokenizer, error)
              : strstr(path_name(folder), "clip") ? tokenizer_open_clip(whole, NULL, tokenizer, error)
                                                  : tokenizer_open_t5(whole, tokenizer, error);
    free(vocab);
    free(merges);
    free(whole);
    return ok;
}

static Tokenizer *open_named(const char *parent, const char *name) {
    char *folder = path_join(parent, name);
    Tokenizer *tokenizer = NULL;
    Error error;
    assert_ok(open_folder(folder, &tokenizer, &error));
    free(folder);
    return tokenizer;
}

static int64_t digest(const Tokenizer *tokenizer, const char *text, int64_t length) {
    int32_t ids[MAX_LENGTH];
    int64_t needed;
    Error error;
    assert_ok(tokenizer_encode(tokenizer, text, ids, length, &needed, &error));
    int64_t value = 0;
    for (int64_t i = 0; i <= length; i++)
        value = (value * 65599 + (i < length ? ids[i] : needed) + 1) % 999983;
    return value;
}

static void ids_equal_transformers(void **state) {
    const Subject *subject = *state;
    if (subject->real && !path_exists(REAL_FOLDER))
        skip();
    Tokenizer *tokenizer = open_named(subject->real ? REAL_FOLDER : cases_folder, subject->name);
    char *path = path_join(cases_folder, "cases.jsonl");
    char *lines;
    Error error;
    assert_ok(file_read(path, GIB, &lines, NULL, &error));
    int64_t count = 0;
    int64_t wrong = 0;
    char *rest;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest), count++) {
        json_t *row = json_loads(line, 0, NULL);
        const char *text = json_string_value(json_array_get(row, 0));
        assert_non_null(text);
        int64_t expected = json_integer_value(json_array_get(row, subject->column));
        if (digest(tokenizer, text, subject->length) != expected && wrong++ < MAX_SHOWN)
            print_error("%s differs on line %lld: %.300s\n", subject->name, (long long)count + 1, line);
        json_decref(row);
    }
    free(lines);
    free(path);
    tokenizer_close(tokenizer);
    assert_true(count >= 2000);
    assert_int_equal(wrong, 0);
}

static void bad_text_is_refused(void **state) {
    (void)state;
    Tokenizer *tokenizer = open_named(cases_folder, "clip");
    int32_t ids[2];
    Error error;
    assert_refused(tokenizer_encode(tokenizer, "it\x92s", ids, 2, NULL, &error), "UTF-8");
    char *text = memset(NEW(char, TOKENIZER_MAX_TEXT_BYTES + 2), 'x', TOKENIZER_MAX_TEXT_BYTES + 1);
    assert_refused(tokenizer_encode(tokenizer, text, ids, 2, NULL, &error), "1 MiB");
    assert_ok(tokenizer_encode(tokenizer, text + 1, ids, 2, NULL, &error));
    free(text);
    tokenizer_close(tokenizer);
}

static void bad_files_are_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *changes, *complaint;
    } cases[] = {
        {"{\"model\": {\"type\": \"BPE\"}}", "BPE"},
        {"{\"model\": {\"vocab\": [[\"a\", 0]], \"unk_id\": 1}}", "unk_id"},
        {"{\"model\": {\"vocab\": [[0, \"a\"]], \"unk_id\": 0}}", "vocabulary"},
        {"{\"model\": {\"byte_fallback\": true}}", "byte_fallback"},
        {"{\"model\": null}", "vocabulary"},
        {"{\"normalizer\": {\"type\": \"Lowercase\"}}", "Lowercase"},
        {"{\"normalizer\": {\"type\": \"Precompiled\", \"precompiled_charsmap\": \"/wAAAA==\"}}", "charsmap"},
        {"{\"normalizer\": {\"type\": \"Precompiled\", \"precompiled_charsmap\": \"AAAAAP8=\"}}", "charsmap"},
        {"{\"normalizer\": {\"type\": \"Replace\", \"pattern\": {\"Regex\": \"(\"}, \"content\": \"\"}}",
         "regular"},
        {"{\"pre_tokenizer\": {\"type\": \"ByteLevel\"}}", "ByteLevel"},
        {"{\"post_processor\": {\"type\": \"RobertaProcessing\"}}", "RobertaProcessing"},
        {"{\"added_tokens\": [{\"id\": -4, \"content\": \"x\"}]}", "added token"},
        {"{\"added_tokens\": [], \"model\": {\"vocab\": [[\"</s>\", 0]], \"unk_id\": 0}}", "<pad>"},
    };
    const char *path = "tokenizer.json";
    char *sound_path = path_join(source_root(), "tests/tokenizers/cases/t5-old/tokenizer.json");
    Error error;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        json_t *file = json_load_file(sound_path, 0, NULL);
        json_t *changes = json_loads(cases[i].changes, 0, NULL);
        assert_int_equal(json_object_update(file, changes), 0);
        assert_int_equal(json_dump_file(file, path, 0), 0);
        json_decref(changes);
        json_decref(file);
        Tokenizer *tokenizer;
        assert_refused(tokenizer_open_t5(path, &tokenizer, &error), cases[i].complaint);
        assert_contains(error.message, path);
    }
    free(sound_path);
}

static void put_long_list(const char *start, const char *item, int count, const char *end) {
    FILE *file = fopen("tokenizer.json", "w");
    fprintf(file,
            "{\"model\": {\"vocab\": [[\"a\", 0]], \"unk_id\": 0}, \"pre_tokenizer\": {\"type\": "
            "\"Metaspace\"}, %s",
            start);
    for (int i = 0; i < count; i++)
        fprintf(file, "%s{\"content\": \"%d\", %s}", i ? "," : "", i, item);
    fputs(end, file);
    fclose(file);
}

static void files_past_a_limit_are_refused(void **state) {
    (void)state;
    Tokenizer *tokenizer;
    Error error;
    put_long_list("\"added_tokens\": [", "\"id\": 1", 10001, "]}");
    assert_refused(tokenizer_open_t5("tokenizer.json", &tokenizer, &error), "10000 added tokens");
    put_long_list("\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [", "\"type\": \"NFKC\"", 101,
                  "]}}");
    assert_refused(tokenizer_open_t5("tokenizer.json", &tokenizer, &error), "100 normalizers");
    assert_int_equal(truncate("tokenizer.json", 65 << 20), 0);
    assert_refused(tokenizer_open_t5("tokenizer.json", &tokenizer, &error), "the limit of 64.0 MiB");
}

int main(int argc, char **argv) {
    if (argc > 1)
        cases_folder = argv[1];
    static Subject subjects[] = {{"clip", false, 16, 1},   {"clip-saved", false, 16, 1},
                                 {"t5-old", false, 24, 2}, {"t5-first", false, 24, 3},
                                 {"clip-l", true, 77, 4},  {"t5-flux", true, 512, 5},
                                 {"t5", true, 32, 6}};
    struct CMUnitTest tests[COUNT_OF(subjects) + 3] = {cmocka_unit_test(bad_text_is_refused),
                                                       scratch_test(bad_files_are_refused_by_name),
                                                       scratch_test(files_past_a_limit_are_refused)};
    for (int i = 0; i < COUNT_OF(subjects); i++)
        tests[3 + i] = (struct CMUnitTest){
            .name = subjects[i].name, .test_func = ids_equal_transformers, .initial_state = &subjects[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
