// What the files that write the page share.
#pragma once

#include "report/history.h"

#include <stdio.h>

enum { PAGE_COLOURS = 8 }; // page.css has the classes c0 to c7

typedef struct {
    const History *history;
    char *name;
    char *url; // of its validation folder, from the page's; with a final slash, unless empty
    int colour;
} PageRun;

typedef struct {
    FILE *out;
    PageRun *runs; // the page's own is the first
    int run_count;
} Page;

// What follows its step.
static inline const char *result_suffix(const Result *result) {
    return result->is_ema ? ", EMA" : "";
}

// For an element's text or a quoted attribute. NULL writes nothing.
void html_text(FILE *out, const char *text);
// As a relative URL's path; the caller frees it.
char *url_of_path(const char *path);
// The URL of one existing folder from another, as in a PageRun.
char *url_between(const char *from, const char *to);

void page_write_charts(const Page *page);
void page_write_grid(const Page *page);
