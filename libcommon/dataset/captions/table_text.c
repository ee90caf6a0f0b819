#include "dataset/captions/table_text.h"

#include "base/files.h"
#include "base/memory.h"

#include <string.h>
#include <unistd.h>

enum { TABLE_MAX_BYTES = 1 << 29, BLOCK_BYTES = 2 * CAPTION_MAX_BYTES };

static bool fail_long_line(Error *error) {
    return fail(error, "it has a line over the limit of 1 MiB; write each image on a line");
}

// How many of the bytes make whole lines, whatever follows them.
static int64_t whole_lines(const char *bytes, int64_t size) {
    // A return ends a line unless "\n" or "\r\n" follows it, which the last two may not show.
    char next = '\n', after = '\n';
    for (; size > 0; size--) {
        char byte = bytes[size - 1];
        if (byte == '\n' || (byte == '\r' && next != '\n' && !(next == '\r' && after == '\n')))
            break;
        after = next;
        next = byte;
    }
    return size;
}

static bool decode_block(TableText *text, const char *block, int64_t bytes, Error *error) {
    if (text->at == 0 && bytes >= 4 &&
        (memcmp(block, "PK\3\4", 4) == 0 || memcmp(block, "\xd0\xcf\x11\xe0", 4) == 0))
        return fail(error, "it is a spreadsheet's own file; export it as CSV");
    if (bytes == text->size)
        return (text->is_json ? text_decode_document : text_decode)(block, bytes, &text->lines, error);
    return (bytes > 0 || fail_long_line(error)) &&
           (text_decode_utf8(block, bytes, &text->lines, error) ||
            fail_within(error, "a table over 32 MiB must be UTF-8, and from byte %lld on",
                        (long long)text->at));
}

static bool read_block(TableText *text, Error *error) {
    free(text->lines);
    text->lines = text->rest = NULL;
    int64_t bytes =
        text->size <= WHOLE_TABLE_MAX_BYTES ? text->size : min_i64(BLOCK_BYTES, text->size - text->at);
    AUTO_FREE char *block = NEW(char, bytes);
    bool ok = file_read_at(text->fd, text->path, block, bytes, text->at, error);
    if (text->at + bytes < text->size)
        bytes = whole_lines(block, bytes);
    ok = ok && decode_block(text, block, bytes, error);
    text->at += bytes;
    text->rest = text->lines;
    return ok;
}

bool table_text_open(const char *path, bool is_json, TableText *text, Error *error) {
    *text = (TableText){.path = path, .fd = -1, .is_json = is_json};
    return file_open(path, &text->fd, &text->size, error) &&
           (text->size <= TABLE_MAX_BYTES ||
            fail(error, "%s is larger than the limit of 512 MiB; give each folder a table of its own", path));
}

void table_text_close(TableText *text) {
    if (text->fd >= 0)
        close(text->fd);
    free(text->lines);
}

bool table_text_next(TableText *text, const char **line, Error *error) {
    *line = NULL;
    while (!text->rest || !*text->rest) {
        if (text->at == text->size)
            return true;
        if (!read_block(text, error))
            return false;
    }
    const char *next = strsep(&text->rest, "\n");
    *line = strlen(next) <= CAPTION_MAX_BYTES ? next : NULL;
    return *line || fail_long_line(error);
}

void table_text_rewind(TableText *text) {
    text->at = 0;
    text->rest = NULL;
}
