#include "dataset/captions/trigger.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "base/words.h"

#include <string.h>
#include <strings.h>
#include <utf8proc.h>

// Scripts without letter case, such as Chinese, put no spaces between words.
static bool is_word_character(const char *character) {
    int32_t code;
    utf8proc_iterate((const uint8_t *)character, -1, &code);
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
           category == UTF8PROC_CATEGORY_ND;
}

// Whether the characters before and at `at` belong to one word.
static bool is_inside_word(const char *text, const char *at) {
    const char *before = at;
    while (before > text && (*--before & 0xc0) == 0x80)
        continue;
    return at > text && is_word_character(before) && is_word_character(at);
}

static bool is_whole_word(const char *text, const char *at, size_t length) {
    return !is_inside_word(text, at) && !is_inside_word(text, at + length);
}

bool trigger_is_in(const char *text, const char *trigger) {
    for (const char *at = strstr(text, trigger); at; at = strstr(at + 1, trigger))
        if (is_whole_word(text, at, strlen(trigger)))
            return true;
    return false;
}

static char *mark(const char *text, const char *trigger, int (*compare)(const char *, const char *, size_t)) {
    size_t length = strlen(trigger), mark_bytes = strlen(TRIGGER_MARK);
    char *result = NEW(char, (int64_t)(strlen(text) + strlen(text) / length * mark_bytes + 1)), *out = result;
    for (const char *at = text; *at;) {
        bool is_mark = strncmp(at, TRIGGER_MARK, mark_bytes) == 0;
        if (is_mark || (compare(at, trigger, length) == 0 && is_whole_word(text, at, length))) {
            out = stpcpy(out, TRIGGER_MARK);
            at += is_mark ? mark_bytes : length;
        } else {
            *out++ = *at++;
        }
    }
    return result;
}

char *trigger_marked(const char *text, const char *trigger) {
    return mark(text, trigger, strncmp);
}

char *trigger_replaced(const char *marked, const char *trigger, const char *words, const char *joiner) {
    // A sentence may start with the trigger word, and so give it a capital.
    char *text = mark(marked, trigger, strncasecmp);
    const char *const around[][2] = {{"", " "}, {joiner, ""}, {" ", ""}, {"", joiner}, {"", ""}};
    for (int i = words[0] ? COUNT_OF(around) - 1 : 0; i < COUNT_OF(around); i++) {
        AUTO_FREE char *before = text,
                       *sought = string_format("%s" TRIGGER_MARK "%s", around[i][0], around[i][1]);
        text = text_replace(before, sought, words);
    }
    return text;
}
