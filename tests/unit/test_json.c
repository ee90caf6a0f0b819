#include "base/json.h"
#include "base/random.h"

#include "tests/unit/support.h"

#include <math.h>
#include <string.h>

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
        cmocka_unit_test(any_value_can_be_written), scratch_test(reals_read_back_exactly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
