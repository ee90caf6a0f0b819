// Tables of captions: Hugging Face's metadata.csv and metadata.jsonl, and kohya's metadata in JSON or JSONL.
#pragma once

#include "dataset/captions/table_text.h"

#include <jansson.h>
#include <stdint.h>

enum { CAPTION_MAX_BYTES = 1 << 20, TABLE_MAX_BYTES = 1 << 29 };

typedef struct {
    json_t *captions;       // an array of strings for each image, by name_normalized of its name
    bool unrelated;         // the failure is that it has no rows, or no column of images or of captions
    json_t *unmatched_keys; // only while parsing JSON: the first row's, until some row has a caption's key
    int64_t rows;
    int64_t room_bytes; // only while parsing: once it is used up, rows are checked and not kept
} CaptionTable;

// `column` is NULL for the usual names. The caller releases `captions`, after a failure too. A table with a
// fault is refused within 256 MiB, wherever the fault lies.
bool caption_table_load(const char *path, const char *column, CaptionTable *table, Error *error);

// Whether the extension is that of CSV, TSV or JSONL.
bool caption_table_has_extension(const char *path);

// Appends to `captions` those of a .json file beside an image. One without a caption adds none.
bool caption_json_parse(const char *text, const char *column, json_t *captions, Error *error);

// Inside the table's files only.

#define TABLE_IMAGE_COLUMNS "file_name|filename|file name|image_path|image|file"

// `columns` is an array of names. Gives the position of the captions' column, or fails.
bool table_choose_column(const json_t *columns, const char *column, int64_t *position, CaptionTable *table,
                         Error *error);
bool table_is_caption_column(const char *name, const char *column);
bool table_has_name(const char *names, const char *name); // among "a|b|c", in either case
// `value` is a string, an array of strings, null or NULL.
bool table_add_row(CaptionTable *table, const char *name, const json_t *value, Error *error);
bool table_parse_csv(TableText *text, const char *column, CaptionTable *table, Error *error);
