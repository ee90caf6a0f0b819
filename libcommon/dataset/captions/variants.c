// Wildcards and tag shuffling. Captions are encoded ahead, so a fixed number of variants is drawn here.
#include "dataset/captions/caption.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"

#include <string.h>

// The pieces of a text. They lie in one copy of it, which starts at the first.
typedef struct {
    char **items;
    int64_t count;
} Parts;

static Parts split(const char *text, size_t length, const char *separator) {
    Parts parts = {0};
    char *part = memory_required(strndup(text, length));
    APPEND(parts.items, parts.count, part);
    while ((part = strstr(part, separator))) {
        *part = '\0';
        part += strlen(separator);
        APPEND(parts.items, parts.count, part);
    }
    return parts;
}

static void parts_free(Parts *parts) {
    free(parts->items[0]);
    free((void *)parts->items);
}

// 0 to count - 1, with those from `first` on in random order.
static int64_t *permutation(Random *random, int64_t first, int64_t count) {
    int64_t *order = NEW(int64_t, count);
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    if (first < count)
        random_shuffle(random, order + first, count - first);
    return order;
}

// The variants take a wildcard's choices in turn, so that a few of them cover all.
static char *draw_wildcards(const char *text, Random random, int64_t number, int64_t *most_choices) {
    char *result = NEW(char, (int64_t)strlen(text) + 1), *out = result;
    for (const char *close = text; *text;) {
        if (close && close <= text)
            close = strchr(text, '}');
        bool doubled = (*text == '{' || *text == '}') && text[1] == *text;
        if (doubled || *text != '{' || !close || close == text + 1) {
            *out++ = *text;
            text += 1 + doubled;
            continue;
        }
        Parts choices = split(text + 1, (size_t)(close - text - 1), "|");
        *most_choices = max_i64(*most_choices, choices.count);
        AUTO_FREE int64_t *order = permutation(&random, 0, choices.count);
        out = stpcpy(out, choices.items[order[number % choices.count]]);
        parts_free(&choices);
        text = close + 1;
    }
    return result;
}

static char *shuffle_tags(const char *text, const CaptionRule *rule, Random random) {
    const char *separator = rule->separator[0] ? rule->separator : ",";
    const char *space = separator[strlen(separator) - 1] == ' ' ? "" : " ";
    Parts tags = split(text, strlen(text), separator);
    AUTO_FREE int64_t *order = permutation(&random, rule->keep_tokens, tags.count);
    // Each separator may gain a space.
    char *result = NEW(char, (int64_t)strlen(text) + tags.count), *out = result;
    for (int64_t i = 0; i < tags.count; i++) {
        char *tag = tags.items[order[i]];
        text_trim(tag);
        if (tag[0] && out > result)
            out = stpcpy(stpcpy(out, separator), space);
        out = stpcpy(out, tag);
    }
    parts_free(&tags);
    return result;
}

char *caption_variant(const char *text, const CaptionRule *rule, int64_t number, int64_t *most_choices) {
    uint64_t seed;
    Hash hash = hash_string(text);
    memcpy(&seed, hash.bytes, sizeof seed);
    AUTO_FREE char *drawn =
        rule->wildcards
            ? draw_wildcards(text, random_stream(seed, RANDOM_CAPTION_CHOICE, 0), number, most_choices)
            : string_copy(text);
    return rule->shuffle && number > 0
               ? shuffle_tags(drawn, rule, random_stream(seed, RANDOM_CAPTION_CHOICE, (uint64_t)number))
               : string_copy(drawn);
}
