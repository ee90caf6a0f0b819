#include "report/page.h"

#include "base/embedded.h"
#include "base/files.h"
#include "base/memory.h"
#include "report/page_parts.h"

#include <string.h>

// The length of the folders that all the runs lie in.
static size_t shared_folders(const Page *page) {
    const char *first = page->runs[0].name;
    size_t length = (size_t)(path_name(first) - first);
    for (const PageRun *run = page->runs; run < page->runs + page->run_count; run++)
        while (length && (strncmp(first, run->name, length) != 0 || first[length - 1] != '/'))
            length--;
    return length;
}

// A run has the same colour on every page.
static void add_run(Page *page, const History *histories, int number, int own) {
    const ResultsIndex *index = histories[number].index;
    APPEND(page->runs, page->run_count,
           (PageRun){&histories[number], path_absolute(index->output_dir),
                     url_between(histories[own].index->folder, index->folder), number % PAGE_COLOURS});
}

// Each gets the shortest name that tells it from the others.
static void list_runs(Page *page, const History *histories, int count, int own) {
    add_run(page, histories, own, own);
    for (int i = 0; i < count; i++)
        if (i != own && histories[i].index->run && histories[own].index->run)
            add_run(page, histories, i, own);
    size_t shared = shared_folders(page);
    for (PageRun *run = page->runs; run < page->runs + page->run_count; run++)
        memmove(run->name, run->name + shared, strlen(run->name + shared) + 1);
}

static void write_title(const Page *page) {
    if (page->run_count == 1)
        html_text(page->out, page->runs[0].name);
    else
        fprintf(page->out, "%d runs compared", page->run_count);
}

static void write_progress(FILE *out, const History *h) {
    const char *state = json_get_string(h->status, "state");
    html_text(out, state ? state : "starting");
    fprintf(out, ", step %lld of %lld", h->step_count ? (long long)h->steps[h->step_count - 1].step : 0,
            (long long)json_get_int(h->index->run, "total_steps"));
}

static void write_best_loss(FILE *out, const History *h) {
    const Result *base = &h->results[0];
    fprintf(out, "%#.5g", result_loss(h->best));
    if (base != h->best && base->step == 0 && result_loss(base) > 0)
        fprintf(out, " <small>%.1f%% below the base model</small>",
                100 * (1 - result_loss(h->best) / result_loss(base)));
}

static void write_best_file(FILE *out, const PageRun *run) {
    const char *key = run->history->best->key;
    fputs("<code>", out);
    html_text(out, key[0] ? key : "the base model");
    fputs("</code>", out);
    if (!directory_has(run->history->index->output_dir, key))
        fputs(" <small>no longer on disk</small>", out);
}

static void write_summary(const Page *page) {
    const History *h = page->runs[0].history;
    FILE *out = page->out;
    if (!h->index->run)
        return;
    fputs("<dl class=\"summary\"><div><dt>Training</dt><dd>", out);
    write_progress(out, h);
    fputs("</dd></div>\n", out);
    if (h->best) {
        fprintf(out,
                "<div><dt>Best step</dt><dd class=\"best\">★ %lld%s</dd></div>\n<div><dt>Its validation "
                "loss</dt><dd>",
                (long long)h->best->step, result_suffix(h->best));
        write_best_loss(out, h);
        fputs("</dd></div>\n<div><dt>Its file</dt><dd>", out);
        write_best_file(out, &page->runs[0]);
        fputs("</dd></div>\n", out);
    }
    fputs("</dl>\n", out);
}

static const json_t *setting_of(const PageRun *run, const char *key) {
    return json_object_get(results_index_run_settings(run->history->index), key);
}

static bool runs_differ_in(const Page *page, const char *key) {
    for (int i = 1; i < page->run_count; i++)
        if (setting_of(&page->runs[i], key) &&
            !json_equal(setting_of(&page->runs[0], key), setting_of(&page->runs[i], key)))
            return true;
    return false;
}

// A setting that is no flag is a hash, of which a little is enough.
static void write_differences(const Page *page, const PageRun *run) {
    const char *key;
    const json_t *value;
    json_object_foreach(json_object_get(run->history->index->run, "settings"), key, value) {
        if (!runs_differ_in(page, key))
            continue;
        AUTO_FREE char *text = json_is_string(value)
                                   ? string_format("%.*s", key[0] == '-' ? 200 : 6, json_string_value(value))
                                   : json_to_text(value, false);
        fputs("<code>", page->out);
        html_text(page->out, key);
        fputc(' ', page->out);
        html_text(page->out, text);
        fputs("</code> ", page->out);
    }
}

static void write_comparison(const Page *page) {
    FILE *out = page->out;
    const json_t *basis = NULL;
    bool is_comparable = true;
    fputs("<table class=\"runs\"><tr><th>Run<th>Training<th>Best step<th>Its validation loss<th>Settings "
          "that differ\n",
          out);
    for (const PageRun *run = page->runs; run < page->runs + page->run_count; run++) {
        const History *h = run->history;
        fprintf(out, "<tr><th class=\"key c%d\">", run->colour);
        html_text(out, run->name);
        fputs("<td>", out);
        write_progress(out, h);
        if (h->best) {
            fprintf(out, "<td class=\"best\">★ %lld%s<td>", (long long)h->best->step, result_suffix(h->best));
            write_best_loss(out, h);
            const json_t *own = json_object_get(h->index->record, "basis");
            is_comparable = is_comparable && (!basis || json_equal(basis, own));
            basis = own;
        } else {
            fputs("<td><td>", out);
        }
        fputs("<td>", out);
        write_differences(page, run);
        fputc('\n', out);
    }
    fputs("</table>\n", out);
    if (!is_comparable)
        fputs(
            "<p class=\"warning\">These runs were measured on different images, or with different guidance. "
            "Compare the shapes of their validation curves, and not their heights.</p>\n",
            out);
}

char *page_text(const History *histories, int count, int own) {
    char *text = NULL;
    size_t bytes = 0;
    Page page = {.out = memory_required(open_memstream(&text, &bytes))};
    FILE *out = page.out;
    list_runs(&page, histories, count, own);
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>",
          out);
    write_title(&page);
    fprintf(out, RESULTS_PAGE_MARK "\n<style>\n%s</style>\n<h1>", embedded_text("libcommon/report/page.css"));
    write_title(&page);
    fputs("</h1>\n", out);
    if (page.run_count == 1)
        write_summary(&page);
    else
        write_comparison(&page);
    if (histories[own].index->run)
        page_write_charts(&page);
    page_write_grid(&page);
    fprintf(out, "<script>\n%s</script>\n</html>\n", embedded_text("libcommon/report/page.js"));
    fclose(out);
    for (int i = 0; i < page.run_count; i++) {
        free(page.runs[i].name);
        free(page.runs[i].url);
    }
    free(page.runs);
    return text;
}
