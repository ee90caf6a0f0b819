#include "dataset/captions/caption.h"

#include "base/encoding.h"
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/words.h"
#include "dataset/captions/table.h"
#include "dataset/captions/trigger.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    char *path;        // NULL if there is none
    const char *rival; // another whose name fits as well; or NULL
    bool is_file;
} CaptionFile;

// The file named by the first `length` bytes of the image's path and `extension`. A broken link counts, so
// that it is reported.
static CaptionFile find_with_extension(const char *image_path, const Neighbours *neighbours, int length,
                                       const char *extension) {
    char *path = string_format("%.*s%s%s", length, image_path, extension[0] == '.' ? "" : ".", extension);
    struct stat status;
    if (lstat(path, &status) == 0)
        return (CaptionFile){path, .is_file = S_ISREG(status.st_mode) || path_is_file(path)};
    const char *rival, *other = neighbours_find(neighbours, path, (int)strlen(path) - length, &rival);
    free(path);
    return other ? (CaptionFile){string_copy(other), rival, path_is_file(other)} : (CaptionFile){0};
}

static CaptionFile find_caption_file(const char *image_path, const Neighbours *neighbours,
                                     const char *extension) {
    int whole = (int)strlen(image_path), stem = path_stem_bytes(image_path);
    const struct {
        int length;
        const char *extension;
    } usual[] = {{stem, ".txt"}, {whole, ".txt"}, {stem, ".txt.txt"}, {stem, ".caption"}, {stem, ".json"}};
    CaptionFile file =
        extension ? find_with_extension(image_path, neighbours, stem, extension) : (CaptionFile){0};
    for (int i = 0; !file.path && i < COUNT_OF(usual); i++)
        if (!extension || path_has_suffix(usual[i].extension, extension))
            file = find_with_extension(image_path, neighbours, usual[i].length, usual[i].extension);
    return file;
}

static bool read_caption_file(CaptionFile file, const char *column, json_t *texts, unsigned *notes,
                              Error *error) {
    const char *path = file.path;
    if (file.rival)
        return fail(error, "both %s and %s may be its caption; name one exactly as the image", path,
                    file.rival);
    if (!file.is_file)
        return fail(error, "its caption %s is a broken link or not a file; replace it", path);
    AUTO_FREE char *bytes = NULL, *text = NULL;
    int64_t size;
    if (!file_read(path, CAPTION_MAX_BYTES, &bytes, &size, error))
        return fail_within(error, "its caption");
    if (!text_check_start(bytes, size, error))
        return fail_within(error, "its caption %s", path);
    bool is_json = path_has_suffix(path, ".json");
    if (!(is_json ? text_decode_document : text_decode)(bytes, size, &text, error)) {
        *notes |= CAPTION_NOT_TEXT;
        return fail_within(error, "%s", path);
    }
    if (!is_json) {
        text_trim(text);
        json_array_append_new(texts, json_text(text));
        return true;
    }
    bool ok = caption_json_parse(text, column, texts, error);
    *notes |= json_array_size(texts) ? CAPTION_FROM_COLUMN : 0;
    return ok || fail_within(error, "its caption %s", path);
}

static bool read_own_texts(const char *image_path, const Neighbours *neighbours, const json_t *row,
                           const CaptionRule *rule, json_t *texts, unsigned *notes, Error *error) {
    bool has_row = json_array_size(row) > 0, row_wins = has_row && (rule->table || rule->column);
    CaptionFile file =
        row_wins ? (CaptionFile){0} : find_caption_file(image_path, neighbours, rule->extension);
    bool ok = !file.path || read_caption_file(file, rule->column, texts, notes, error);
    if (json_array_size(texts) == 0 && has_row) {
        json_array_extend(texts, (json_t *)row);
        *notes |= CAPTION_FROM_COLUMN;
    } else if (has_row && !json_equal(texts, row)) {
        *notes |= CAPTION_TWO_SOURCES;
    }
    if (!file.path && !has_row && rule->extension &&
        (file = find_caption_file(image_path, neighbours, NULL)).path)
        *notes |= CAPTION_FILE_UNREAD;
    free(file.path);
    return ok;
}

static bool read_name(const char *image_path, json_t *texts, unsigned *notes, Error *error) {
    const char *name = path_name(image_path);
    AUTO_FREE char *text = NULL;
    if (!text_decode_document(name, path_stem_bytes(name), &text, error)) {
        *notes |= CAPTION_NOT_TEXT;
        return fail_within(error, "the name of %s", image_path);
    }
    AUTO_FREE char *spaced = text_replace(text, "_", " ");
    json_array_append_new(texts, json_text(spaced));
    return true;
}

// With a space between, if both have text. Either may be NULL.
static char *join_words(const char *first, const char *second) {
    first = first ? first : "";
    second = second ? second : "";
    return string_format("%s%s%s", first, first[0] && second[0] ? " " : "", second);
}

static bool is_listed(const Caption *caption, const char *text) {
    for (int i = 0; i < caption->count; i++)
        if (strcmp(caption->texts[i], text) == 0)
            return true;
    return false;
}

static void add_variant(Caption *caption, const char *marked, const CaptionRule *rule) {
    bool has_trigger = caption_rule_has_trigger(rule);
    AUTO_FREE char *text =
        has_trigger ? text_replace(marked, TRIGGER_MARK, rule->trigger_word) : string_copy(marked);
    caption->notes |= strstr(text, TRIGGER_MARK) ? CAPTION_BARE_MARK : 0;
    caption->notes |= strchr(text, '\033') || strstr(text, "\ufffd") ? CAPTION_GARBLED : 0;
    // Training draws evenly among the texts. If equal ones were merged, tags would be dropped too often.
    if (rule->tag_dropout == 0 && is_listed(caption, text))
        return;
    if (has_trigger && rule->preserved_class) {
        AUTO_FREE char *joiner = caption_tag_joiner(rule);
        int count = caption->count;
        APPEND(caption->class_texts, count,
               trigger_replaced(marked, rule->trigger_word, rule->preserved_class, joiner));
    }
    APPEND(caption->texts, caption->count, string_copy(text));
}

static char *fill_placeholders(const char *text, const CaptionRule *rule) {
    if (!rule->placeholder)
        return string_copy(text);
    AUTO_FREE char *marked = text_replace(text, "[name]", TRIGGER_MARK);
    char *filled =
        text_replace(marked, TRIGGER_MARK, caption_rule_has_trigger(rule) ? TRIGGER_MARK : rule->placeholder);
    text_trim(filled);
    return filled;
}

static void add_variants(Caption *caption, const char *text, const CaptionRule *rule) {
    AUTO_FREE char *filled = fill_placeholders(text, rule);
    AUTO_FREE char *prefixed = join_words(rule->prefix, filled), *whole = join_words(prefixed, rule->suffix);
    int64_t most_choices = 0;
    for (int64_t i = 0; i < (rule->shuffle || rule->wildcards || rule->tag_dropout > 0 ? rule->variants : 1);
         i++) {
        AUTO_FREE char *marked = caption_variant(whole, rule, i, &most_choices);
        add_variant(caption, marked, rule);
    }
    caption->notes |= caption_has_keep_separator(whole, rule) ? CAPTION_KEEP_SEPARATOR : 0;
    caption->notes |= most_choices > rule->variants ? CAPTION_CHOICES_DROPPED : 0;
}

static void add_lines(Caption *caption, const char *text, const CaptionRule *rule) {
    CaptionLines lines = rule->wildcards ? CAPTION_LINES_EACH : rule->lines;
    for (size_t length; *text && caption->count <= CAPTION_MAX_ALTERNATIVES;
         text += length + (text[length] == '\n')) {
        length = strcspn(text, lines == CAPTION_LINES_ALL ? "" : "\n");
        AUTO_FREE char *line = string_format("%.*s", (int)length, text);
        text_trim(line);
        if (line[0])
            add_variants(caption, line, rule);
        if (lines == CAPTION_LINES_FIRST && text[length]) {
            caption->notes |= CAPTION_LINES_DROPPED;
            return;
        }
    }
}

// Training draws evenly among an image's texts, so copies and empty ones give it a dropout rate of its own.
static void add_dropout(Caption *caption, double rate) {
    int texts = caption->count, rounds = caption_dropout_denominator(rate),
        kept = (rounds - (int)lround(rate * rounds)) * texts;
    for (int i = texts; i < rounds * texts; i++) {
        int count = caption->count;
        if (caption->class_texts)
            APPEND(caption->class_texts, count, string_copy(i < kept ? caption->class_texts[i % texts] : ""));
        APPEND(caption->texts, caption->count, string_copy(i < kept ? caption->texts[i % texts] : ""));
    }
}

bool caption_read(const char *image_path, const Neighbours *neighbours, const json_t *row, const char *prompt,
                  const CaptionRule *rule, Caption *caption, Error *error) {
    *caption = (Caption){0};
    json_auto_t *texts = json_array();
    bool ok = rule->strategy != CAPTIONS_FROM_FILES ||
              read_own_texts(image_path, neighbours, row, rule, texts, &caption->notes, error);
    if (rule->strategy == CAPTIONS_FROM_NAMES)
        ok = read_name(image_path, texts, &caption->notes, error);
    for (size_t i = 0; i < json_array_size(texts); i++)
        add_lines(caption, json_string_value(json_array_get(texts, i)), rule);
    bool own = json_array_size(texts) > 0, prompted = prompt && (!own || rule->prompt_fills_empty);
    caption->notes |= own ? CAPTION_OWN : 0;
    if (caption->count == 0) {
        add_variants(caption, prompted ? prompt : "", rule);
        caption->notes |= prompted ? 0 : CAPTION_LACKING;
    }
    if (ok && caption->count > CAPTION_MAX_ALTERNATIVES)
        return fail(error, "it has over the limit of %d captions; keep fewer", CAPTION_MAX_ALTERNATIVES);
    add_dropout(caption, rule->dropout);
    return ok;
}

void caption_free(Caption *caption) {
    for (int i = 0; i < caption->count; i++) {
        free(caption->texts[i]);
        free(caption->class_texts ? caption->class_texts[i] : NULL);
    }
    free((void *)caption->texts);
    free((void *)caption->class_texts);
    *caption = (Caption){0};
}
