// Captions in text and JSON files, in any encoding, with their wildcards; and tables of captions.
#include "base/memory.h"
#include "dataset/captions/caption.h"
#include "dataset/captions/table.h"

#include "tests/fuzz/support.h"

#include <utf8proc.h>

static void require_utf8(const char *text) {
    fuzz_require(utf8proc_decompose((const uint8_t *)text, 0, NULL, 0, UTF8PROC_NULLTERM) >= 0,
                 "a caption is UTF-8");
}

static void read_caption(const json_t *row, const CaptionRule *rule) {
    Error error = {0};
    Caption caption;
    if (fuzz_check(caption_read("a.png", &(Neighbours){0}, row, NULL, rule, &caption, &error), &error)) {
        fuzz_require(caption.count > 0, "there is a caption");
        for (int i = 0; i < caption.count; i++) {
            char *variant = caption_variant(caption.texts[i], rule, i + 1, &(int64_t){0});
            require_utf8(variant);
            require_utf8(caption.class_texts ? caption.class_texts[i] : "");
            free(variant);
        }
    }
    caption_free(&caption);
}

// The first byte chooses the kind of file, and the second the rule.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"metadata.csv", "metadata.jsonl", "metadata.json", "a.txt", "a.json"};
    enum { TABLES = 3 };
    if (size < 2)
        return 0;
    int kind = data[0] % COUNT_OF(names);
    CaptionRule rule = {.lines = (CaptionLines)(data[1] % 3),
                        .shuffle = data[1] & 4,
                        .wildcards = data[1] & 8,
                        .trigger_word = data[1] & 16 ? "sks" : NULL,
                        .tag_dropout = data[1] & 32 ? 0.5 : 0,
                        .keep_separator = data[1] & 64 ? "|||" : NULL,
                        .preserved_class = data[1] & 1 ? "bear" : "",
                        .column = data[1] & 128 ? "tags" : NULL,
                        .separator = ",",
                        .keep_tokens = 1,
                        .variants = 2};
    fuzz_write(names[kind], data + 2, size - 2);
    Error error = {0};
    CaptionTable table = {0};
    if (kind >= TABLES) {
        read_caption(NULL, &rule);
    } else if (fuzz_check(caption_table_load(names[kind], rule.column, &table, &error), &error)) {
        const char *image;
        const json_t *row;
        json_object_foreach(table.captions, image, row) read_caption(row, &rule);
    }
    json_decref(table.captions);
    remove(names[kind]);
    return 0;
}
