#include "base/document.h"
#include "base/document_syntax.h"
#include "base/encoding.h"
#include "base/memory.h"

#include "tests/unit/support.h"

#include <string.h>

static Error error;

static char *loaded(const char *path) {
    json_t *root;
    assert_ok(document_load(path, &root, &error));
    char *text = json_dumps(root, JSON_SORT_KEYS | JSON_COMPACT | JSON_REAL_PRECISION(6));
    json_decref(root);
    return text;
}

static bool loads(const char *path, const char *text) {
    json_t *root;
    put_text(path, text);
    bool ok = document_load(path, &root, &error);
    json_decref(root);
    return ok;
}

static void each_format_gives_the_same_however_it_was_saved(void **state) {
    (void)state;
    static const char *const files[][2] = {
        {"a.json", "{\"n\": 1000,\n\"on\": true, \"rate\": 1e-5,\n\"sets\": [{\"dir\": \"caf\xe9\"}]}\n"},
        {"a.TOML", "n = 1000\non = true # so\nrate = 1e-5\n[[sets]]\ndir = 'caf\xe9'\n"},
        {"a.yml.txt", "---\nn: 1000\non: true\nrate: 1e-5\nsets:\n  - dir: caf\xe9\n---\n"}};
    const char *expected = "{\"n\":1000,\"on\":true,\"rate\":\"1e-5\",\"sets\":[{\"dir\":\"caf\u00e9\"}]}";
    for (int i = 0; i < COUNT_OF(files); i++) {
        put_text(files[i][0], files[i][1]);
        assert_ok(text_use_encoding("WINDOWS-1252", "--text-encoding", &error));
        assert_text(loaded(files[i][0]), expected);
        char wide[512] = "\xff\xfe", *end = wide + 2; // UTF-16 with CRLF, as PowerShell writes
        for (const char *c = files[i][1]; *c; c++, end += 2) {
            if (*c == '\n')
                end = mempcpy(end, "\r", 2);
            *end = *c;
        }
        put_bytes(files[i][0], wide, end - wide);
        assert_ok(text_use_encoding("UTF-16", "--text-encoding", &error));
        assert_text(loaded(files[i][0]), expected);
    }
    assert_ok(text_use_encoding(NULL, "--text-encoding", &error));
}

static void yaml_has_anchors_merges_and_quoted_text(void **state) {
    (void)state;
    put_text("a.yaml", "base: &b {x: 1, y: 2}\nuse:\n  y: '3'\n  <<: *b\n  z: [007, ~, 1.2.3, -4]\n");
    assert_text(
        loaded("a.yaml"),
        "{\"base\":{\"x\":1,\"y\":2},\"use\":{\"x\":1,\"y\":\"3\",\"z\":[\"007\",null,\"1.2.3\",-4]}}");
    put_text("a.toml", "day = 2024-05-01\nrate = inf\n");
    assert_text(loaded("a.toml"), "{\"day\":\"2024-05-01\",\"rate\":\"inf\"}");
}

static void values_stay_as_they_were_typed(void **state) {
    (void)state;
    put_text("a.yaml", "a: [no, on, Yes, True, 3e5, 1.10, 2024_01, +7, 0x1F, 12]");
    assert_text(loaded("a.yaml"),
                "{\"a\":[\"no\",\"on\",\"Yes\",\"True\",\"3e5\",\"1.10\",\"2024_01\",\"+7\",\"0x1F\",12]}");
    put_text("a.toml", "b = 1.50 # c\na = ['\u00e9\u4e16', 3e5,1.10 ,\n\t2024_01, {c = 0x1F}, 12]\nd=+7");
    assert_text(loaded("a.toml"), "{\"a\":[\"\u00e9\u4e16\",\"3e5\",\"1.10\",\"2024_01\",{\"c\":\"0x1F\"},12]"
                                  ",\"b\":\"1.50\",\"d\":\"+7\"}");
    put_text("a.json", "[3e5,1.10,-2,\"a \\\" 1.5\",123456789012345678901,true]");
    assert_text(loaded("a.json"), "[\"3e5\",\"1.10\",-2,\"a \\\" 1.5\",\"123456789012345678901\",true]");
    assert_refused(loads("a.toml", "a = \"b\\u0000c\""), "NUL");
    assert_refused(loads("a.yaml", "a: \"b\\0c\""), "NUL");
}

static void slips_are_named(void **state) {
    (void)state;
    assert_refused(loads("a.toml", "a = 1\ndir = \"C:\\Users\\me\""), "write paths with /");
    assert_contains(error.message, "a.toml is not valid TOML (line 2");
    assert_refused(loads("a.json", "{\"dir\": \"C:\\data\"}"), "write paths with /");
    assert_refused(loads("a.yaml", "dir: \"C:\\data\""), "write paths with /");
    assert_refused(loads("a.toml", "dir = \u201cx\u201d"), "curly quotes");
    assert_refused(loads("a.toml", "a = True"), "small letters");
    assert_refused(loads("a.json", "{\"a\": 1,\n}"), "remove the comma");
    assert_refused(loads("a.json", "[1,]"), "remove the comma");
    assert_refused(loads("a.json", "{\"a\": }"), "correct it");
    assert_refused(loads("a.json", "{\"a\": \"b\\n\" \"secret\"}"), "near a key or value); correct it");
    assert_refused(loads("a.json", "{\n// rank\n}"), "no comments");
    assert_refused(loads("a.json", "{'a': 1}"), "double quotes");
    assert_refused(loads("a.yaml", "a:\n\tb: 1"), "not tabs");
    assert_refused(loads("a.yaml", "rank:16"), "space after the colon");
    assert_refused(loads("a.yaml", "a: 1\n---\nb: 1"), "more than one document");
    assert_refused(loads("a.yaml", "a: &a [*a]"), "no earlier anchor");
}

static bool loads_repeated(const char *path, const char *head, const char *open, const char *middle,
                           const char *close, int count) {
    char *text = NEW(char, strlen(head) + strlen(middle) + count * (strlen(open) + strlen(close)) + 1);
    char *end = stpcpy(text, head);
    for (int i = 0; i < count; i++)
        end = stpcpy(end, open);
    end = stpcpy(end, middle);
    for (int i = 0; i < count; i++)
        end = stpcpy(end, close);
    bool ok = loads(path, text);
    free(text);
    return ok;
}

static void limits_hold(void **state) {
    (void)state;
    assert_ok(loads_repeated("a.json", "", "[", "", "]", 64));
    assert_refused(loads_repeated("a.json", "", "[", "", "]", 100000), "nested too deep");
    assert_ok(loads_repeated("a.json", "[\"\\\"", "[", "\"]", "", 100));
    assert_ok(loads_repeated("a.yaml", "", "[", "", "]", 64));
    assert_refused(loads_repeated("a.yaml", "", "[", "", "]", 65), TOO_DEEP);
    assert_ok(loads_repeated("a.toml", "a = ", "[", "", "]", 63));
    assert_refused(loads_repeated("a.toml", "a = ", "[", "", "]", 64), TOO_DEEP);
    assert_refused(loads_repeated("a.toml", "b = '''it's'''\n", "'='.", "a = 1", "", 200000), TOO_DEEP);
    assert_ok(loads_repeated("a.toml", "a = \"\"\"\"", ".", "\"\"\" #", ".", 100));
    assert_refused(loads_repeated("a.json", "[", "{},", "0]", "", 900000), "over the limit of 160 MiB");
    assert_refused(loads_repeated("a.toml", "", "#2345678", "", "", 140000), "1 MiB");

    char *wide = string_copy("a0: &a0 x\n"), *deep = string_copy(wide);
    for (int i = 0; i < 70; i++) {
        string_append(&wide, "a%d: &a%d [*a%d, *a%d]\n", i + 1, i + 1, i, i);
        string_append(&deep, "a%d: &a%d [*a%d]\n", i + 1, i + 1, i);
    }
    assert_refused(loads("a.yaml", wide), "aliases written out");
    assert_refused(loads("a.yaml", deep), TOO_DEEP);
    free(wide);
    free(deep);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_format_gives_the_same_however_it_was_saved),
                                       scratch_test(yaml_has_anchors_merges_and_quoted_text),
                                       scratch_test(values_stay_as_they_were_typed),
                                       scratch_test(slips_are_named), scratch_test(limits_hold)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
