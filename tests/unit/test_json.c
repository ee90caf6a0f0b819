#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"

#include "tests/unit/support.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static Error error;

static void getters_check_type_and_range(void **state) {
    (void)state;
    JsonFile file;
    int64_t number = 7, list[2];
    double real;
    bool flag;
    const char *text;
    int count;
    put_text("c.json",
             "\xef\xbb\xbf{\"n\": 19, \"none\": null, \"b\": true, \"s\": \"x\", \"l\": [1, 2]}\r\n");
    assert_ok(json_file_load("c.json", &file, &error));
    assert_ok(json_file_int(&file, "none", JSON_OPTIONAL, 1, 2, &number, &error));
    assert_int_equal(number, 7);
    assert_ok(json_file_int(&file, "n", JSON_REQUIRED, 19, 19, &number, &error) &&
              json_file_double(&file, "n", JSON_REQUIRED, 0, 20, &real, &error) &&
              json_file_bool(&file, "b", JSON_REQUIRED, &flag, &error) &&
              json_file_string(&file, "s", JSON_REQUIRED, &text, &error) &&
              json_file_ints(&file, "l", JSON_REQUIRED, 1, 2, list, 2, &count, &error));
    assert_true(number == 19 && real == 19 && flag && !strcmp(text, "x") && count == 2 && list[1] == 2);
    assert_refused(json_file_int(&file, "n", JSON_OPTIONAL, 1, 18, &number, &error),
                   "c.json: \"n\" is 19, and must be an integer from 1 to 18");
    assert_refused(json_file_double(&file, "n", JSON_OPTIONAL, 0, 1, &real, &error), "a number from 0 to 1");
    assert_refused(json_file_bool(&file, "absent", JSON_REQUIRED, &flag, &error), "\"absent\" is missing");
    assert_refused(json_file_string(&file, "b", JSON_OPTIONAL, &text, &error), "must be a string");
    assert_refused(json_file_ints(&file, "l", JSON_REQUIRED, 1, 2, list, 1, &count, &error), "is [1, 2]");
    assert_refused(json_file_ints(&file, "l", JSON_REQUIRED, 2, 2, list, 2, &count, &error), "from 2 to 2");
    json_file_close(&file);
}

static void bad_files_are_named(void **state) {
    (void)state;
    JsonFile file;
    put_text("cut.json", "{\n\"a\": ");
    put_text("list.json", "[]");
    put_text("empty.json", "");
    assert_refused(json_file_load("cut.json", &file, &error), "cut.json is not valid JSON (line 2");
    assert_refused(json_file_load("list.json", &file, &error), "list.json holds a JSON list");
    assert_refused(json_file_load("empty.json", &file, &error), "empty.json is not valid JSON");
}

static void any_value_can_be_written(void **state) {
    (void)state;
    json_t *value =
        json_pack("{s:o, s:[f,f,f,o], s:{}}", "path", json_text("caf\xc3\xa9 \x92\xed\xa0\x80\n\xe2"),
                  "reals", 0.9, 1e-4, 3.0, json_finite(NAN), "empty");
    assert_text(json_to_text(value, false), "{\"path\": \"caf\u00e9 \ufffd\ufffd\ufffd\ufffd\\n\ufffd\", "
                                            "\"reals\": [0.9, 0.0001, 3.0, null], \"empty\": {}}");
    json_decref(value);
}

static void only_reals_are_shortened(void **state) {
    (void)state;
    json_t *value = json_pack("{s:[s,s,f,f,f]}", "0.10000000000000001", "\"0.90000000000000002", "\\", 0.1,
                              0.1 + 0.2, 1.5e-7);
    assert_text(json_to_text(value, false), "{\"0.10000000000000001\": [\"\\\"0.90000000000000002\", "
                                            "\"\\\\\", 0.1, 0.30000000000000004, 1.5e-7]}");
    json_decref(value);
}

// As Qwen's: 151,643 tokens and nearly as many merges, each a pair, in about 11 MB.
static void a_large_tokenizer_loads(void **state) {
    (void)state;
    enum { TOKENS = 151643 };
    FILE *out = memory_required(fopen("tokenizer.json", "w"));
    fputs("{\"model\": {\"type\": \"BPE\", \"vocab\": {", out);
    for (int i = 0; i < TOKENS; i++)
        fprintf(out, "%s\n      \"\u0120ab%x\": %d", i ? "," : "", i, i);
    fputs("}, \"merges\": [", out);
    for (int i = 0; i < TOKENS; i++)
        fprintf(out, "%s\n      [\n        \"\u0120ab\",\n        \"%x\"\n      ]", i ? "," : "", i);
    fputs("]}}", out);
    assert_true(ftell(out) > 11000000);
    fclose(out);
    JsonFile file;
    assert_ok(json_file_load("tokenizer.json", &file, &error));
    assert_int_equal(json_array_size(json_object_get(json_object_get(file.root, "model"), "merges")), TOKENS);
    json_file_close(&file);
    assert_int_equal(truncate("tokenizer.json", MAX_JSON_FILE_BYTES + 1), 0);
    assert_refused(json_file_load("tokenizer.json", &file, &error), "larger than the limit of 64.0 MiB");
}

static void parsing_stops_at_its_limit_of_memory(void **state) {
    (void)state;
    enum { OBJECTS = 100000 };
    char *text = NEW(char, 3 * OBJECTS + 4), *end = stpcpy(text, "[");
    for (int i = 0; i < OBJECTS; i++)
        end = stpcpy(end, "{},");
    end = stpcpy(end, "0]");
    json_error_t fault;
    assert_null(json_parse_bounded(text, end - text, 0, JSON_ROOM_CAPTION, &fault));
    assert_string_equal(fault.text, "parsing it would take over the limit of 16 MiB");
    json_t *root = json_parse_bounded(text, end - text, 0, JSON_ROOM_SMALL, &fault);
    assert_int_equal(json_array_size(root), OBJECTS + 1);
    json_decref(root);
    free(text);
}

static void reals_read_back_exactly(void **state) {
    (void)state;
    Random random = random_stream(1, RANDOM_BENCHMARK, 0);
    json_t *reals = json_array(), *value = json_pack("{s:{s:o}}", "inner", "reals", reals);
    for (int i = 0; i < 500; i++)
        json_array_append_new(reals, json_real(ldexp(random_uniform(&random), i - 250)));
    JsonFile file;
    assert_ok(json_save("saved.json", value, &error) && json_file_load("saved.json", &file, &error));
    assert_true(json_equal(value, file.root));
    json_file_close(&file);
    json_decref(value);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(getters_check_type_and_range), scratch_test(bad_files_are_named),
        cmocka_unit_test(any_value_can_be_written), cmocka_unit_test(only_reals_are_shortened),
        scratch_test(a_large_tokenizer_loads),      cmocka_unit_test(parsing_stops_at_its_limit_of_memory),
        scratch_test(reals_read_back_exactly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
