// Tables of captions: Hugging Face's metadata.csv and metadata.jsonl, and kohya's metadata in JSON or JSONL.
#pragma once

#include "dataset/captions/table_rows.h"

// `column` is NULL for the usual names. The caller releases `captions`, after a failure too. A table with a
// fault is refused within 256 MiB, wherever the fault lies.
bool caption_table_load(const char *path, const char *column, CaptionTable *table, Error *error);

// Whether the extension is that of CSV, TSV or JSONL.
bool caption_table_has_extension(const char *path);

// Appends to `captions` those of a .json file beside an image. One without a caption adds none.
bool caption_json_parse(const char *text, const char *column, json_t *captions, Error *error);
