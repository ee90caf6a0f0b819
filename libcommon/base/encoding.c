#include "base/encoding.h"

#include "base/memory.h"
#include "base/names.h"

#include <iconv.h>
#include <utf8proc.h>

#define UTF8_MARK "\xef\xbb\xbf"

enum { END_OF_FILE_MARK = 0x1a, ZERO_WIDTH_SPACE = 0x200b, LONGEST_SPACE_BYTES = 3 };

static char named[64]; // empty for UTF-8
static const char *naming_flag = "the encoding option";

bool text_use_encoding(const char *name, const char *flag, Error *error) {
    naming_flag = flag;
    named[0] = '\0';
    if (!name || name_is_listed(name, "UTF-8|UTF8"))
        return true;
    // iconv's Shift JIS reads a backslash as a yen sign. Windows and browsers mean CP932 by that name.
    if (name_is_listed(name, "SHIFT_JIS|SHIFT-JIS|SJIS"))
        name = "CP932";
    // To iconv, an empty name is the locale's encoding, and "//IGNORE" drops what it cannot read.
    bool is_name = name[0] && !strchr(name, '/') && strlen(name) < sizeof named;
    iconv_t converter;
    if (!is_name || (intptr_t)(converter = iconv_open("UTF-8", name)) == -1) {
        return fail_usage(error,
                          "%s '%.64s' is not known; give one such as WINDOWS-1252, CP1251, GBK, "
                          "SHIFT_JIS or UTF-16 (`iconv -l` lists them)",
                          flag, name);
    }
    iconv_close(converter);
    memcpy(named, name, strlen(name) + 1);
    return true;
}

static bool starts_with(const char *bytes, int64_t size, const char *prefix) {
    return size >= (int64_t)strlen(prefix) && !memcmp(bytes, prefix, strlen(prefix));
}

int64_t text_mark_bytes(const char *bytes, int64_t size) {
    return starts_with(bytes, size, UTF8_MARK) ? 3 : 0;
}

bool text_has_utf16_mark(const char *bytes, int64_t size) {
    return starts_with(bytes, size, "\xff\xfe") || starts_with(bytes, size, "\xfe\xff");
}

bool text_check_start(const char *bytes, int64_t size, Error *error) {
    return !starts_with(bytes, size, "{\\rtf") ||
           fail(error, "it is rich text (RTF); save it as plain text in UTF-8");
}

// How many of the bytes are UTF-8 without a NUL.
static int64_t utf8_length(const char *bytes, int64_t size) {
    int32_t code;
    int64_t at = 0;
    for (int64_t length = 1; length > 0 && at < size && bytes[at]; at += length)
        length = (uint8_t)bytes[at] < 0x80
                     ? 1
                     : max_i64(utf8proc_iterate((const uint8_t *)bytes + at, size - at, &code), 0);
    return at;
}

// What a message suggests besides saving the file as UTF-8.
typedef enum { ADVISE_NOTHING, ADVISE_CORRECTING, ADVISE_NAMING, ADVISE_UTF16 } Advice;

// `text` is valid up to `at`, where it has a NUL or what `encoding` lacks.
static bool fail_at(const char *text, int64_t at, bool is_nul, const char *encoding, Advice advice,
                    Error *error) {
    static const char *const verbs[] = {"", ", or correct ", ", or name its encoding with ", ", or give "};
    long long line = 1;
    for (int64_t i = 0; i < at; i++)
        line += text[i] == '\n';
    return fail(error, "it is not text in %s (line %lld%s); save it as UTF-8%s%s%s", encoding, line,
                is_nul ? " has a NUL" : "", verbs[advice], advice ? naming_flag : "",
                advice == ADVISE_UTF16 ? " UTF-16" : "");
}

// Byte order marks are dropped wherever they are, since joining files leaves them in the middle.
static char *normalize(const char *text, int64_t size) {
    const char *end = text + size;
    while (end > text && end[-1] == END_OF_FILE_MARK)
        end--;
    char *result = NEW(char, size + 1), *out = result;
    for (const char *in = text; in < end; in++) {
        if (starts_with(in, end - in, UTF8_MARK)) {
            in += 2;
        } else if (*in != '\r' && *in != '\n') {
            *out++ = *in;
        } else if (!starts_with(in, end - in, "\r\n") && !starts_with(in, end - in, "\r\r\n")) {
            while (out > result && (out[-1] == ' ' || out[-1] == '\t'))
                out--;
            *out++ = '\n';
        }
    }
    *out = '\0';
    return result;
}

static bool decode_as_utf8(const char *bytes, int64_t size, Advice advice, char **text, Error *error) {
    int64_t valid = utf8_length(bytes, size);
    *text = valid == size ? normalize(bytes, size) : NULL;
    return *text || fail_at(bytes, valid, !bytes[valid], "UTF-8", advice, error);
}

bool text_decode_utf8(const char *bytes, int64_t size, char **text, Error *error) {
    return decode_as_utf8(bytes, size, ADVISE_NOTHING, text, error);
}

// Fills `out`, which has 4 bytes for each one read. Returns whether it reached the end.
static bool convert(const char *bytes, int64_t size, char *out, int64_t *length) {
    iconv_t converter = iconv_open("UTF-8", named);
    char *in = (char *)bytes, *end = out;
    size_t in_left = (size_t)size, out_left = 4 * in_left;
    // The second call yields a last letter that iconv kept back in case an accent followed.
    bool whole = (intptr_t)converter != -1 &&
                 iconv(converter, &in, &in_left, &end, &out_left) != (size_t)-1 &&
                 iconv(converter, NULL, NULL, &end, &out_left) != (size_t)-1;
    if ((intptr_t)converter != -1)
        iconv_close(converter);
    *length = end - out;
    return whole;
}

// An encoding that knows the mark drops it or makes it UTF-8's. Any other makes something else of it.
static bool contradicts_mark(const char *bytes, int64_t size) {
    char out[4 * 2];
    int64_t length;
    if (!text_has_utf16_mark(bytes, size))
        return false;
    convert(bytes, 2, out, &length);
    return length > 0 && !text_mark_bytes(out, length);
}

static bool decode_as_named(const char *bytes, int64_t size, char **text, Error *error) {
    if (contradicts_mark(bytes, size))
        return fail(error, "it has the mark of UTF-16, and %s is %s; save it as UTF-8", naming_flag, named);
    AUTO_FREE char *out = NEW(char, 4 * size + 1);
    int64_t length;
    bool whole = convert(bytes, size, out, &length);
    if (utf8_length(bytes, size) == size && (length != size || memcmp(out, bytes, (size_t)size) != 0))
        return fail(error,
                    "it reads as UTF-8, and %s is %s; save all files as UTF-8 and drop the flag, "
                    "or save this one as UTF-8 with a byte order mark",
                    naming_flag, named);
    int64_t valid = utf8_length(out, length);
    if (!whole || valid < length)
        return fail_at(out, valid, valid < length && !out[valid], named, ADVISE_CORRECTING, error);
    *text = normalize(out, length);
    return true;
}

bool text_decode(const char *bytes, int64_t size, char **text, Error *error) {
    *text = NULL;
    if (!text_check_start(bytes, size, error))
        return false;
    if (text_mark_bytes(bytes, size))
        return text_decode_utf8(bytes, size, text, error);
    if (named[0])
        return decode_as_named(bytes, size, text, error);
    return decode_as_utf8(bytes, size, text_has_utf16_mark(bytes, size) ? ADVISE_UTF16 : ADVISE_NAMING, text,
                          error);
}

bool text_decode_document(const char *bytes, int64_t size, char **text, Error *error) {
    *text = NULL;
    return utf8_length(bytes, size) == size
               ? text_check_start(bytes, size, error) && text_decode_utf8(bytes, size, text, error)
               : text_decode(bytes, size, text, error);
}

// Of the white space character at `bytes`; 0 if there is none.
static int64_t space_length(const char *bytes, int64_t size) {
    int32_t code;
    int64_t length = utf8proc_iterate((const uint8_t *)bytes, size, &code);
    if (length <= 0)
        return 0;
    utf8proc_category_t category = utf8proc_category(code);
    bool is_separator = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
    return is_separator || (code >= '\t' && code <= '\r') || code == ZERO_WIDTH_SPACE ? length : 0;
}

void text_trim(char *text) {
    int64_t start = 0, end = (int64_t)strlen(text);
    for (int64_t length; (length = space_length(text + start, end - start));)
        start += length;
    for (int64_t last = end - 1; last >= start && end - last <= LONGEST_SPACE_BYTES; last--)
        if (space_length(text + last, end - last) == end - last)
            end = last;
    memmove(text, text + start, (size_t)(end - start));
    text[end - start] = '\0';
}
