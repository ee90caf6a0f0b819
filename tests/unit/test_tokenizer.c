// Compares the tokenizers with transformers' on the cases that tests/tokenizers/generate.py wrote: the stored
// ones, or those in the folder that the first argument names.
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "tests/unit/support.h"
#include "text/tokenizer.h"

#include <glob.h>
#include <string.h>
#include <unistd.h>

#define REAL_FOLDER "../shared/data/models/tokenizers"

enum { MAX_LENGTH = 512, MAX_SHOWN = 10 };

typedef enum {
    FROM_CASES,
    FROM_COPY, // of a real one; only among cases that are not stored
    FROM_REAL,
    FROM_PACKED,   // the real folder's tokenizer.json.gz, alone
    FROM_OVERLAID, // the real folder's files, with the vocabulary and merges of qwen3
} Source;

typedef struct {
    const char *name;
    Source source;
    int64_t length;
    size_t column; // of cases.jsonl
} Subject;

static const char *cases_folder = "tests/tokenizers/cases";

static char *source_path(const char *parent, const char *name) {
    return *parent == '/' ? path_join(parent, name) : string_format("%s/%s/%s", source_root(), parent, name);
}

// `kind` starts with "clip", "qwen" or "t5".
static bool open_folder(const char *kind, const char *folder, Tokenizer **tokenizer, Error *error) {
    AUTO_FREE char *vocab = path_join(folder, "vocab.json"), *whole = path_join(folder, "tokenizer.json");
    AUTO_FREE char *merges = path_exists(vocab) ? path_join(folder, "merges.txt") : NULL;
    const char *path = merges ? vocab : whole;
    return string_starts_with(kind, "clip")   ? tokenizer_open_clip(path, merges, tokenizer, error)
           : string_starts_with(kind, "qwen") ? tokenizer_open_byte_level(path, merges, tokenizer, error)
                                              : tokenizer_open_t5(path, tokenizer, error);
}

static Tokenizer *open_named(const char *parent, const char *name) {
    AUTO_FREE char *folder = source_path(parent, name);
    Tokenizer *tokenizer = NULL;
    Error error;
    assert_ok(open_folder(name, folder, &tokenizer, &error));
    return tokenizer;
}

// Copies files into the working folder. `pattern` is a glob within `parent`.
static void copy_here(const char *parent, const char *pattern) {
    AUTO_FREE char *path = source_path(parent, pattern);
    glob_t found;
    assert_int_equal(glob(path, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        AUTO_FREE char *text = get_text(found.gl_pathv[i]);
        put_text(path_name(found.gl_pathv[i]), text);
    }
    globfree(&found);
}

static Tokenizer *open_subject(const Subject *subject) {
    if (subject->source != FROM_PACKED && subject->source != FROM_OVERLAID)
        return open_named(subject->source == FROM_REAL ? REAL_FOLDER : cases_folder, subject->name);
    if (subject->source == FROM_PACKED) {
        AUTO_FREE char *command = string_format(
            "gzip -dc '%s/" REAL_FOLDER "/qwen3/tokenizer.json.gz' >tokenizer.json", source_root());
        assert_int_equal(system(command), 0);
    } else {
        copy_here(REAL_FOLDER, "qwen3/vocab.json");
        copy_here(REAL_FOLDER, "qwen3/merges.txt");
        copy_here(REAL_FOLDER, "qwen3-klein/*");
    }
    Tokenizer *tokenizer = NULL;
    Error error;
    assert_ok(open_folder(subject->name, ".", &tokenizer, &error));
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
    if (subject->source != FROM_CASES && !path_exists(REAL_FOLDER))
        skip();
    void *scratch;
    assert_int_equal(scratch_enter(&scratch), 0);
    Tokenizer *tokenizer = open_subject(subject);
    assert_int_equal(scratch_leave(&scratch), 0);
    char *path = path_join(cases_folder, "cases.jsonl");
    char *lines;
    Error error;
    assert_ok(file_read(path, GIB, &lines, NULL, &error));
    int64_t count = 0, compared = 0, wrong = 0;
    char *rest;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest), count++) {
        json_t *row = json_loads(line, 0, NULL);
        const char *text = json_string_value(json_array_get(row, 0));
        assert_non_null(text);
        const json_t *expected = json_array_get(row, subject->column);
        compared += !json_is_null(expected);
        if (!json_is_null(expected) &&
            digest(tokenizer, text, subject->length) != json_integer_value(expected) && wrong++ < MAX_SHOWN)
            print_error("%s differs on line %lld: %.300s\n", subject->name, (long long)count + 1, line);
        json_decref(row);
    }
    free(lines);
    free(path);
    tokenizer_close(tokenizer);
    assert_true(compared >= 2000);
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

static void a_word_of_a_mebibyte_is_merged(void **state) {
    (void)state;
    Tokenizer *tokenizer = open_named(cases_folder, "qwen");
    AUTO_FREE char *text = memset(NEW(char, TOKENIZER_MAX_TEXT_BYTES + 1), 'x', TOKENIZER_MAX_TEXT_BYTES);
    int32_t ids[2], short_ids[2];
    int64_t needed, short_needed;
    Error error;
    assert_ok(tokenizer_encode(tokenizer, text, ids, 2, &needed, &error));
    assert_ok(tokenizer_encode(tokenizer, text + TOKENIZER_MAX_TEXT_BYTES - 64, short_ids, 2, &short_needed,
                               &error));
    assert_true(short_needed < 64);
    assert_int_equal(needed, TOKENIZER_MAX_TEXT_BYTES / 64 * short_needed);
    assert_memory_equal(ids, short_ids, sizeof ids);
    tokenizer_close(tokenizer);
}

static void another_kind_is_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *kind, *folder, *complaint;
    } cases[] = {
        {"qwen", "clip", "but CLIP's"},
        {"qwen", "clip-saved", "but CLIP's"},
        {"qwen", "t5-old", "but T5's"},
        {"clip", "qwen", "but a language model's"},
        {"clip", "qwen-saved", "but a language model's"},
        {"clip", "t5-old", "but T5's"},
        {"t5", "qwen-saved", "but a language model's"},
        {"t5", "clip-saved", "but CLIP's"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *folder = path_join(cases_folder, cases[i].folder);
        Tokenizer *tokenizer;
        Error error;
        assert_refused(open_folder(cases[i].kind, folder, &tokenizer, &error), cases[i].complaint);
    }
}

static void byte_level_files_that_would_give_other_ids_are_refused(void **state) {
    (void)state;
    // The first `old` in the file becomes `new`. Without a `new`, the file ends there.
    static const struct {
        const char *files, *file, *old, *new, *complaint;
    } cases[] = {
        {"qwen/*", "tokenizer_config.json", "{", "{\"pad_token\":\"<pad>\",", "lacks the pad_token"},
        {"qwen/*", "tokenizer_config.json", "{", "{\"add_bos_token\":true,", "add_bos_token"},
        {"qwen/*", "tokenizer_config.json", "{", "{\"add_prefix_space\":true,", "add_prefix_space"},
        {"qwen/*", "merges.txt", "xx xx\n", NULL, "do not match"},
        {"qwen/*", "merges.txt", "xx xx\n", "xx qq\n", "do not match"},
        {"qwen/*", "vocab.json", "\"~\"", "\"~~\"", "do not match"},
        {"qwen-saved/*", "tokenizer.json", "\"NFC\"", "\"NFKC\"", "normalizer"},
        {"qwen-saved/*", "tokenizer.json", "|\\\\p{N}|", "|\\\\p{N}{1,3}|", "pre-tokenizer"},
        {"qwen-saved/*", "tokenizer.json", "\"single\":[", "\"single\":[{\"SpecialToken\":{}},",
         "post-processor"},
        {"qwen-saved/*", "tokenizer.json", "\"ignore_merges\":false", "\"ignore_merges\":true",
         "ignore_merges"},
        {"qwen-saved/*", "tokenizer.json", "\"dropout\":null", "\"dropout\":0.1", "dropout"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        unlink("vocab.json");
        copy_here(cases_folder, cases[i].files);
        AUTO_FREE char *text = get_text(cases[i].file);
        const char *at = strstr(text, cases[i].old);
        assert_non_null(at);
        AUTO_FREE char *changed = string_prefix(text, (size_t)(at - text));
        if (cases[i].new)
            string_append(&changed, "%s%s", cases[i].new, at + strlen(cases[i].old));
        put_text(cases[i].file, changed);
        Tokenizer *tokenizer;
        Error error;
        assert_refused(open_folder("qwen", ".", &tokenizer, &error), cases[i].complaint);
    }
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
    static Subject subjects[] = {
        {"clip", FROM_CASES, 16, 1},
        {"clip-saved", FROM_CASES, 16, 1},
        {"t5-old", FROM_CASES, 24, 2},
        {"t5-first", FROM_CASES, 24, 3},
        {"qwen", FROM_CASES, 24, 4},
        {"qwen-saved", FROM_CASES, 24, 4},
        {"qwen-strings", FROM_CASES, 24, 4},
        {"qwen-listed", FROM_CASES, 24, 4},
        {"clip-l", FROM_REAL, 77, 5},
        {"t5-flux", FROM_REAL, 512, 6},
        {"t5", FROM_REAL, 32, 7},
        {"qwen3", FROM_REAL, 512, 8},
        {"qwen3-packed", FROM_PACKED, 512, 8},
        {"qwen3-klein", FROM_OVERLAID, 512, 8},
        {"qwen3-saved", FROM_COPY, 512, 8},
        {"qwen3-strings", FROM_COPY, 512, 8},
        {"qwen3-listed", FROM_COPY, 512, 8},
    };
    const struct CMUnitTest others[] = {cmocka_unit_test(bad_text_is_refused),
                                        cmocka_unit_test(a_word_of_a_mebibyte_is_merged),
                                        cmocka_unit_test(another_kind_is_refused_by_name),
                                        scratch_test(byte_level_files_that_would_give_other_ids_are_refused),
                                        scratch_test(bad_files_are_refused_by_name),
                                        scratch_test(files_past_a_limit_are_refused)};
    struct CMUnitTest tests[COUNT_OF(others) + COUNT_OF(subjects)];
    size_t count = COUNT_OF(others);
    memcpy(tests, others, sizeof others);
    for (int i = 0; i < COUNT_OF(subjects); i++)
        if (subjects[i].source != FROM_COPY || argc > 1)
            tests[count++] = (struct CMUnitTest){
                .name = subjects[i].name, .test_func = ids_equal_transformers, .initial_state = &subjects[i]};
    return _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
}
