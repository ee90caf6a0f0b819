// What the readers of CSV and JSON tables share: which column is which, and keeping a row.
#pragma once

#include "dataset/captions/table_text.h"

#include <jansson.h>

#define TABLE_IMAGE_COLUMNS "file_name|filename|file name|image_path|image|file"
#define LONG_CAPTION "its caption is over the limit of 1 MiB; shorten it"

typedef struct {
    json_t *captions; // an array of strings for each image, by name_normalized of its name
    bool unrelated; // after a failure: it has no rows, images or captions, so it may be about something else
                    // The rest is in use only while parsing.
    const char *column;     // --caption-column, or NULL for the usual names
    json_t *unmatched_keys; // of JSON: the first row's keys, until some row has a caption's key
    int64_t rows;
    int64_t budget_bytes; // once it is used up, rows are checked and not kept
} CaptionTable;

bool table_is_caption_column(const CaptionTable *table, const char *name);
// `columns` is an array of names. Gives the position of the captions' column, or fails.
bool table_choose_column(const json_t *columns, int64_t *position, CaptionTable *table, Error *error);

// In these two, `value` is a string, an array of strings, null or NULL. With `captions` NULL it is only
// checked.
bool table_append_captions(json_t *captions, const json_t *value, Error *error);
bool table_add_row(CaptionTable *table, const char *name, const json_t *value, Error *error);

// table_csv.c
bool table_parse_csv(TableText *text, CaptionTable *table, Error *error);
