// A table's text, a line at a time, in bounded memory however large its file is.
//
//     TableText text;
//     const char *line;
//     bool ok = table_text_open(path, false, &text, error);
//     while (ok && (ok = table_text_next(&text, &line, error)) && line) ...
//     table_text_close(&text);
//
// A file of up to WHOLE_TABLE_MAX_BYTES is decoded whole. A larger one must be UTF-8, and is read in blocks.
#pragma once

#include "base/encoding.h"

enum { WHOLE_TABLE_MAX_BYTES = 32 << 20, CAPTION_MAX_BYTES = 1 << 20 };

typedef struct {
    const char *path;
    int fd;
    int64_t size;
    bool is_json;
    int64_t at;         // where the next block starts
    char *lines, *rest; // the last block as text, and the part that is not yet given
} TableText;

// Fails on a file past its limit. Close it after a failure too.
bool table_text_open(const char *path, bool is_json, TableText *text, Error *error);
void table_text_close(TableText *text);

// `*line` has no line end, and lasts until the next call. It is NULL after the last one. The message of a
// failure may lack the file's name.
bool table_text_next(TableText *text, const char **line, Error *error);
void table_text_rewind(TableText *text);
