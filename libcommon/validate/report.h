// What a validation folder shows of its run: loss.jsonl, index.html and TensorBoard's events.
#pragma once

#include "validate/tasks.h"

// Saves the ledger of each home that this process holds, and rewrites those of its reports that would change.
// Each page compares all the runs. `bytes` gets about the size of them all.
bool report_publish(const HomeFolder *homes, int count, int64_t *bytes, Error *error);
// A note of where each page that it wrote is.
void report_name_pages(const HomeFolder *homes, int count);
