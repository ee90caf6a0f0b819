#include "text/charsmap.h"

#include "text/unicode.h"

#include <stdio.h>

enum { UNIT_BYTES = 4, MAX_REPLACEMENT_BYTES = 128, MAX_WHOLE_GRAPHEME_BYTES = 5 };

static bool decode_base64(const char *text, uint8_t *bytes, int64_t *count) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = 0;
    for (int held = 0; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);
        if (!digit)
            return false;
        bits = (bits & 0xff) << 6 | (uint32_t)(digit - digits);
        held += 6;
        if (held >= 8) {
            held -= 8;
            bytes[(*count)++] = (uint8_t)(bits >> held);
        }
    }
    return true;
}

static uint32_t little_endian(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

bool charsmap_from_base64(const char *base64, Charsmap *map) {
    map->blob = NEW(uint8_t, (int64_t)strlen(base64) + UNIT_BYTES); // with room for a NUL
    int64_t bytes = 0;
    if (!decode_base64(base64, map->blob, &bytes))
        return false;
    map->unit_count = little_endian(map->blob) / UNIT_BYTES;
    int64_t start = (1 + map->unit_count) * UNIT_BYTES;
    if (start > bytes)
        return false;
    map->replacements = (Span){(const char *)map->blob + start, bytes - start};
    for (Span rest = map->replacements; rest.bytes > 0;) {
        Span replacement = span_of(rest.data);
        if (replacement.bytes > MAX_REPLACEMENT_BYTES || !unicode_is_valid(replacement))
            return false;
        rest = span_after(rest, replacement.bytes + 1);
    }
    return true;
}

// Outside the trie, a unit that matches no byte and has no replacement.
static uint32_t unit_at(const Charsmap *map, uint32_t position) {
    return position < map->unit_count ? little_endian(map->blob + UNIT_BYTES * (1 + (int64_t)position))
                                      : UINT32_MAX;
}

static uint32_t child_offset(uint32_t unit) {
    return (unit >> 10) << ((unit & 0x200) >> 6);
}

// The replacement for the shortest key that `text` starts with, or NULL.
static const char *look_up(const Charsmap *map, Span text) {
    uint32_t position = child_offset(unit_at(map, 0));
    for (int64_t i = 0; i < text.bytes; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        uint32_t unit = unit_at(map, position ^ byte);
        if ((unit & 0x800000ff) != byte)
            return NULL;
        position ^= byte ^ child_offset(unit);
        if (unit & 0x100) {
            int64_t start = unit_at(map, position) & 0x7fffffff;
            bool valid = start < map->replacements.bytes && (map->replacements.data[start] & 0xc0) != 0x80;
            return valid ? map->replacements.data + start : NULL;
        }
    }
    return NULL;
}

// As the tokenizers library does it, which differs from SentencePiece's longest match: a short grapheme that
// starts with a key is replaced whole, and any other one a character at a time.
void charsmap_apply(const Charsmap *map, char **text) {
    AUTO_FREE char *given = *text;
    size_t bytes;
    FILE *out = memory_required(open_memstream(text, &bytes));
    for (Span rest = span_of(given); rest.bytes > 0;) {
        Span grapheme = {rest.data, unicode_grapheme_bytes(rest)};
        rest = span_after(rest, grapheme.bytes);
        bool is_whole = grapheme.bytes <= MAX_WHOLE_GRAPHEME_BYTES && look_up(map, grapheme);
        while (grapheme.bytes > 0) {
            Span part = {grapheme.data, is_whole ? grapheme.bytes : unicode_first_bytes(grapheme)};
            grapheme = span_after(grapheme, part.bytes);
            const char *replacement = look_up(map, part);
            part = replacement ? span_of(replacement) : part;
            (void)fwrite(part.data, 1, (size_t)part.bytes, out);
        }
    }
    if (ferror(out) || fclose(out) != 0)
        abort(); // only memory can fail
}
