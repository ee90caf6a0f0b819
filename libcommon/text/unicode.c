#include "text/unicode.h"

#include <utf8proc.h>
#include <wchar.h>

enum { CAPITAL_DOTTED_I = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };

// Takes the first character off `text`; negative if it is not UTF-8.
static int32_t take_first(Span *text) {
    int32_t code;
    int64_t bytes = utf8proc_iterate((const uint8_t *)text->data, text->bytes, &code);
    *text = span_after(*text, max_i64(bytes, 1));
    return code;
}

static int32_t take_last(Span *text) {
    int64_t start = text->bytes - 1;
    while (start > 0 && (text->data[start] & 0xc0) == 0x80)
        start--;
    Span last = span_after(*text, start);
    text->bytes = start;
    return take_first(&last);
}

typedef int32_t (*TakeFunction)(Span *text);

bool unicode_is_valid(Span text) {
    while (text.bytes > 0)
        if (take_first(&text) < 0)
            return false;
    return true;
}

int64_t unicode_first_bytes(Span text) {
    Span rest = text;
    take_first(&rest);
    return text.bytes - rest.bytes;
}

int64_t unicode_grapheme_bytes(Span text) {
    Span rest = text;
    int32_t state = 0;
    for (int32_t previous = take_first(&rest); rest.bytes > 0;) {
        int64_t bytes = text.bytes - rest.bytes;
        int32_t code = take_first(&rest);
        if (utf8proc_grapheme_break_stateful(previous, code, &state))
            return bytes;
        previous = code;
    }
    return text.bytes;
}

static bool is_space(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

static Span skip(Span text, TakeFunction take, bool spaces) {
    for (Span rest = text; rest.bytes > 0 && is_space(take(&rest)) == spaces;)
        text = rest;
    return text;
}

Span unicode_strip_start(Span text) {
    return skip(text, take_first, true);
}

Span unicode_strip_end(Span text) {
    return skip(text, take_last, true);
}

Span unicode_first_word(Span text) {
    return (Span){text.data, text.bytes - skip(text, take_first, false).bytes};
}

bool unicode_compose(char **text, bool compatibility, Error *error) {
    uint8_t *result = (compatibility ? utf8proc_NFKC : utf8proc_NFC)((const uint8_t *)*text);
    if (!result)
        return fail(error, "out of memory while normalising a text");
    free(*text);
    *text = (char *)result;
    return true;
}

// Unicode's Case_Ignorable: marks, modifiers, and the punctuation that occurs inside words.
static bool is_case_ignorable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return wcschr(L"'.:\u00b7\u0387\u055f\u05f4\u2018\u2019\u2024\u2027\ufe13\ufe52\ufe55\uff07\uff0e\uff1a",
                  code) ||
           category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK;
}

// Unicode's Cased, for a character that is not ignorable: letters, ordinals, numerals and enclosed letters.
static bool is_cased(int32_t code) {
    static const int32_t others[][2] = {{0xaa, 0xaa},      {0xba, 0xba},       {0x2160, 0x217f},
                                        {0x24b6, 0x24e9},  {0x1f130, 0x1f149}, {0x1f150, 0x1f169},
                                        {0x1f170, 0x1f189}};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (code >= others[i][0] && code <= others[i][1])
            return true;
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
           category == UTF8PROC_CATEGORY_LT;
}

static bool meets_cased(Span text, TakeFunction take) {
    while (text.bytes > 0) {
        int32_t code = take(&text);
        if (!is_case_ignorable(code))
            return is_cased(code);
    }
    return false;
}

void unicode_lower(char **text) {
    Span rest = span_of(*text);
    uint8_t *result = NEW(uint8_t, 2 * rest.bytes + 1); // at worst, two bytes become three
    uint8_t *next = result;
    while (rest.bytes > 0) {
        Span before = {*text, rest.data - *text};
        int32_t code = take_first(&rest);
        bool final =
            code == CAPITAL_SIGMA && meets_cased(before, take_last) && !meets_cased(rest, take_first);
        next += utf8proc_encode_char(final ? FINAL_SIGMA : utf8proc_tolower(code), next);
        if (code == CAPITAL_DOTTED_I)
            next += utf8proc_encode_char(DOT_ABOVE, next);
    }
    free(*text);
    *text = (char *)result;
}
