#include "report/page.h"

#include "base/embedded.h"
#include "base/files.h"
#include "base/memory.h"

#include <string.h>

// A run has the same colour on every page.
static void add_run(Page *page, const History *histories, int number, int own) {
    const ResultsIndex *index = histories[number].index;
    APPEND(page->runs, page->run_count,
           (PageRun){&histories[number], pool_keep(page->pool, path_absolute(index->output_dir)),
                     url_between(page, histories[own].index->folder, index->folder), number % PAGE_COLOURS});
}

// Each run is named by its path, less the folders that all of them lie in.
static void list_runs(Page *page, const History *histories, int count, int own) {
    add_run(page, histories, own, own);
    for (int i = 0; i < count; i++)
        if (i != own && histories[i].index->run && histories[own].index->run)
            add_run(page, histories, i, own);
    const char *first = page->runs[0].name;
    size_t shared = (size_t)path_folder_bytes(first);
    for (int i = 0; i < page->run_count; i++)
        while (shared && (strncmp(first, page->runs[i].name, shared) != 0 || first[shared - 1] != '/'))
            shared--;
    for (int i = 0; i < page->run_count; i++)
        page->runs[i].name = html_escaped(page, page->runs[i].name + shared);
}

static const char *progress_of(const Page *page, const History *h) {
    const char *state = json_get_string(h->status, "state");
    return pool_format(page->pool, "%s, step %lld of %lld", html_escaped(page, state ? state : "starting"),
                       (long long)history_last_step(h),
                       (long long)json_get_int(h->index->run, "total_steps"));
}

static const char *best_loss_of(const Page *page, const History *h) {
    const Result *base = &h->results[0];
    char *text = string_format("%#.5g", result_loss(h->best));
    if (base != h->best && base->step == 0 && result_loss(base) > 0)
        string_append(&text, " <small>%.1f%% below the base model</small>",
                      100 * (1 - result_loss(h->best) / result_loss(base)));
    return pool_keep(page->pool, text);
}

static void write_summary(const Page *page, const History *h) {
    fprintf(page->out, "<dl class=\"summary\"><div><dt>Training</dt><dd>%s</dd></div>\n",
            progress_of(page, h));
    const Result *best = h->best;
    if (best)
        fprintf(page->out,
                "<div><dt>Best step</dt><dd class=\"best\">★ %lld%s</dd></div>\n"
                "<div><dt>Its validation loss</dt><dd>%s</dd></div>\n"
                "<div><dt>Its file</dt><dd><code>%s</code>%s</dd></div>\n",
                (long long)best->step, ema_suffix(best->is_ema), best_loss_of(page, h),
                html_escaped(page, best->key[0] ? best->key : "the base model"),
                directory_has(h->index->output_dir, best->key) ? "" : " <small>no longer on disk</small>");
    fputs("</dl>\n", page->out);
}

static bool runs_differ_in(const Page *page, const char *key) {
    const json_t *first = json_object_get(results_index_run_settings(page->runs[0].history->index), key);
    for (int i = 1; i < page->run_count; i++) {
        const json_t *other = json_object_get(results_index_run_settings(page->runs[i].history->index), key);
        if (other && !json_equal(first, other))
            return true;
    }
    return false;
}

// A setting whose name is no flag holds a hash, of which six digits are enough.
static void write_differences(const Page *page, const PageRun *run) {
    const char *key;
    const json_t *value;
    json_object_foreach(results_index_run_settings(run->history->index), key, value) {
        if (!runs_differ_in(page, key))
            continue;
        AUTO_FREE char *text = json_is_string(value)
                                   ? string_format("%.*s", key[0] == '-' ? 200 : 6, json_string_value(value))
                                   : json_to_text(value, false);
        fprintf(page->out, "<code>%s %s</code> ", html_escaped(page, key), html_escaped(page, text));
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
        fprintf(out, "<tr><th class=\"key c%d\">%s<td>%s", run->colour, run->name, progress_of(page, h));
        if (h->best) {
            fprintf(out, "<td class=\"best\">★ %lld%s<td>%s<td>", (long long)h->best->step,
                    ema_suffix(h->best->is_ema), best_loss_of(page, h));
            const json_t *own = json_object_get(h->index->record, "basis");
            is_comparable = is_comparable && (!basis || json_equal(basis, own));
            basis = own;
        } else {
            fputs("<td><td><td>", out);
        }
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
    FILE *out = memory_required(open_memstream(&text, &bytes));
    Page page = {out, .pool = &(Pool){0}};
    list_runs(&page, histories, count, own);
    const char *title =
        page.run_count == 1 ? page.runs[0].name : pool_format(page.pool, "%d runs compared", page.run_count);
    fprintf(out,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, "
            "initial-scale=1\">\n<title>%s" RESULTS_PAGE_MARK "\n<style>\n%s</style>\n<h1>%s</h1>\n",
            title, embedded_text("libcommon/report/page.css"), title);
    if (histories[own].index->run) {
        if (page.run_count == 1)
            write_summary(&page, &histories[own]);
        else
            write_comparison(&page);
        page_write_charts(&page);
    }
    page_write_grid(&page);
    fprintf(out, "<script>\n%s</script>\n</html>\n", embedded_text("libcommon/report/page.js"));
    fclose(out);
    pool_free(page.pool);
    free(page.runs);
    return text;
}
