// Where a file says which way is up. The rules are those of Pillow's getexif.
#include "image/decoder.h"

#include "base/memory.h"

#include <ctype.h>
#include <libexif/exif-data.h>
#include <string.h>

enum { NO_TAG = -1, LAST_ORIENTATION = 8 };

// 0 for an invalid one.
static int exif_orientation(const uint8_t *bytes, int64_t size) {
    static const char header[6] = "Exif\0";
    int64_t missing = size >= 6 && memcmp(bytes, header, sizeof header) == 0 ? 0 : 6;
    AUTO_FREE uint8_t *block = NEW(uint8_t, missing + size);
    memcpy(mempcpy(block, header, (size_t)missing), bytes, (size_t)size);
    ExifData *exif = memory_required(exif_data_new());
    exif_data_unset_option(exif, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(exif, block, (unsigned)(missing + size));
    // Only the main picture's entry counts: the thumbnail may have its own.
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(exif);
    uint32_t value = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        value = exif_get_short(entry->data, order);
    else if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        value = exif_get_long(entry->data, order);
    int orientation = !entry ? NO_TAG : value <= LAST_ORIENTATION ? (int)value : 0;
    exif_data_unref(exif);
    return orientation;
}

void decoding_read_exif(Decoding *decoding, const uint8_t *bytes, int64_t size) {
    int found = decoding->orientation ? NO_TAG : exif_orientation(bytes, size);
    if (found == NO_TAG)
        return;
    decoding->orientation = found;
    decoding->has_exif_orientation = true;
}

// It is an attribute, tiff:Orientation="6", or an element, <tiff:Orientation>6.
void decoding_read_xmp(Decoding *decoding, const void *bytes, int64_t size) {
    static const char name[] = "tiff:Orientation";
    const char *at = bytes, *end = at + size;
    decoding->text_orientation = 0;
    while ((at = memmem(at, (size_t)(end - at), name, strlen(name)))) {
        at += strlen(name);
        int gap = end - at > 1 && at[0] == '>' ? 1 : end - at > 2 && at[0] == '=' && at[1] == '"' ? 2 : 0;
        if (gap && isdigit((unsigned char)at[gap])) {
            decoding->text_orientation = at[gap] - '0' <= LAST_ORIENTATION ? at[gap] - '0' : 0;
            return;
        }
    }
}

// Three lines of heading, and then lines of hexadecimal digits.
void decoding_read_exif_text(Decoding *decoding, const char *text) {
    AUTO_FREE uint8_t *bytes = NEW(uint8_t, (int64_t)strlen(text) / 2 + 1);
    int64_t digits = 0;
    for (int line = 0; *text; line += *text++ == '\n') {
        if (line < 3 || !isxdigit((unsigned char)*text))
            continue;
        bytes[digits / 2] = (uint8_t)(bytes[digits / 2] * 16L + strtol((char[]){*text, '\0'}, NULL, 16));
        digits++;
    }
    int found = exif_orientation(bytes, digits / 2);
    if (found != NO_TAG)
        decoding->text_orientation = found;
}
