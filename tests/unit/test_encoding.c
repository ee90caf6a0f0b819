#include "base/encoding.h"
#include "base/memory.h"

#include <string.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define BYTES(text) text, sizeof(text) - 1

typedef bool Decoder(const char *bytes, int64_t size, char **text, Error *error);

typedef struct {
    const char *encoding, *bytes;
    int64_t size;
    const char *expected;
} Case;

static void assert_decodes(Decoder *decode, Case given) {
    char *text;
    Error error;
    assert_true(text_use_encoding(given.encoding, "--text-encoding", &error));
    assert_true(decode(given.bytes, given.size, &text, &error));
    assert_string_equal(text, given.expected);
    free(text);
}

// The bytes are those of Python's codecs.
static void each_way_of_saving_gives_the_clean_text(void **state) {
    (void)state;
    static const Case cases[] = {
        {NULL, BYTES(""), ""},
        {NULL, BYTES("é 熊 🐻"), "é 熊 🐻"},
        {NULL, BYTES("\xef\xbb\xbfx\n\xef\xbb\xbfy"), "x\ny"},
        {NULL, BYTES("x\r\ny\rz\r\r\n\r\n"), "x\ny\nz\n\n"},
        {NULL, BYTES("x \t\r\ny"), "x\ny"},
        {NULL, BYTES("dog\x1a"), "dog"},
        {"utf-8", BYTES("é"), "é"},
        {"WINDOWS-1252", BYTES("bear\x92s caf\xe9 \x80"), "bear’s café €"},
        {"CP1251", BYTES("\xea\xee\xf2"), "кот"},
        {"CP1251", BYTES("plain"), "plain"},
        {"CP1251", BYTES("\xef\xbb\xbfкот"), "кот"},
        {"CP1258", BYTES("\xe0 ba"), "à ba"},
        {"GBK", BYTES("\xd0\xdc\xc3\xa8"), "熊猫"},
        {"Shift_JIS", BYTES("\x8c\x46 \\(x\\)~"), "熊 \\(x\\)~"},
        {"UTF-16", BYTES(""), ""},
        {"UTF-16", BYTES("\xff\xfex\0\x8a\x71\x3d\xd8\x3b\xdc\r\0\n\0"), "x熊🐻\n"},
        {"UTF-16", BYTES("\xfe\xff\0x\x71\x8a"), "x熊"},
        {"UTF-16LE", BYTES("\xff\xfex\0"), "x"},
        {"UTF-16BE", BYTES("\0x\0\xe9"), "xé"},
        {"UTF-32", BYTES("\xff\xfe\0\0x\0\0\0"), "x"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_decodes(text_decode, cases[i]);
        assert_decodes(text_decode_document, cases[i]);
    }
}

static void what_could_be_misread_is_refused(void **state) {
    (void)state;
    static const Case cases[] = {
        {NULL, BYTES("{\\rtf1 bear}"), "rich text"},
        {NULL, BYTES("a\n\xea\xee\xf2"),
         "(line 2); save it as UTF-8, or name its encoding with --text-encoding"},
        {NULL, BYTES("café\x92s"), "--text-encoding"},
        {NULL, BYTES("\xf4\x90\x80\x80"), "--text-encoding"},
        {NULL, BYTES("dog\0"), "NUL"},
        {NULL, BYTES("x\0y\0"), "NUL"},
        {NULL, BYTES("\xff\xfex\0"), "--text-encoding UTF-16"},
        {"CP1251", BYTES("кот"), "reads as UTF-8"},
        {"CP1251", BYTES("\xef\xbb\xbf\xea"), "not text in UTF-8"},
        {"CP1251", BYTES("\xea\0"), "NUL"},
        {"CP1251", BYTES("\xff\xfe\x8a\x71"), "mark of UTF-16"},
        {"UTF-16LE", BYTES("\xfe\xff\x71\x8a"), "mark of UTF-16"},
        {"UTF-16", BYTES("a bear"), "reads as UTF-8"},
        {"UTF-16", BYTES("\xff\xfex\0\x3d\xd8"), "not text in UTF-16"},
        {"GBK", BYTES("\xd0\xdc\xc3"), "not text in GBK"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *text;
        Error error;
        assert_true(text_use_encoding(cases[i].encoding, "--text-encoding", &error));
        assert_false(text_decode(cases[i].bytes, cases[i].size, &text, &error));
        assert_non_null(strstr(error.message, cases[i].expected));
    }
}

static void documents_and_arguments_in_utf8_stay_so(void **state) {
    (void)state;
    assert_decodes(text_decode_document, (Case){"CP1251", BYTES("кот"), "кот"});
    assert_decodes(text_decode_document, (Case){"UTF-16", BYTES("{}"), "{}"});
    assert_decodes(text_decode_utf8, (Case){"CP1251", BYTES("кот"), "кот"});
}

static void an_unknown_encoding_is_refused(void **state) {
    (void)state;
    Error error;
    assert_false(text_use_encoding("", "--text-encoding", &error));
    assert_false(text_use_encoding("GBK//IGNORE", "--text-encoding", &error));
    assert_false(text_use_encoding("russian", "--text-encoding", &error));
    assert_int_equal(error.status, STATUS_USAGE);
}

static void trimming_takes_unicode_spaces_from_the_ends_only(void **state) {
    (void)state;
    char text[] = "\u00a0\n à  b\u3000\t", blank[] = " \n";
    text_trim(text);
    text_trim(blank);
    assert_string_equal(text, "à  b");
    assert_string_equal(blank, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_way_of_saving_gives_the_clean_text),
                                       cmocka_unit_test(what_could_be_misread_is_refused),
                                       cmocka_unit_test(documents_and_arguments_in_utf8_stay_so),
                                       cmocka_unit_test(an_unknown_encoding_is_refused),
                                       cmocka_unit_test(trimming_takes_unicode_spaces_from_the_ends_only)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
