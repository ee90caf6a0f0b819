// Captions in CSV, as spreadsheets and people write it: any usual delimiter, and rows above the header.
#pragma once

#include "dataset/captions/table_rows.h"
#include "dataset/captions/table_text.h"

bool table_parse_csv(TableText *text, const char *column, CaptionTable *table, Error *error);
