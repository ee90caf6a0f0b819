#include "dataset/captions/caption.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    char **items;
    int64_t count;
} Parts;

static Parts split(const char *text, size_t length, const char *separator) {
    Parts parts = {0};
    for (const char *end = text + length, *next;; text = next + strlen(separator)) {
        next = memmem(text, (size_t)(end - text), separator, strlen(separator));
        next = next ? next : end;
        APPEND(parts.items, parts.count, string_format("%.*s", (int)(next - text), text));
        if (next == end)
            break;
    }
    return parts;
}

static void parts_free(Parts *parts) {
    for (int64_t i = 0; i < parts->count; i++)
        free(parts->items[i]);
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
static void draw_wildcards(const char *text, Random random, int64_t number, FILE *out) {
    for (const char *close = text; *text;) {
        if (close && close <= text)
            close = strchr(text, '}');
        bool doubled = (*text == '{' || *text == '}') && text[1] == *text;
        if (doubled || *text != '{' || !close || close == text + 1) {
            (void)fputc(*text, out);
            text += 1 + doubled;
            continue;
        }
        Parts choices = split(text + 1, (size_t)(close - text - 1), "|");
        int64_t *order = permutation(&random, 0, choices.count);
        (void)fputs(choices.items[order[number % choices.count]], out);
        free(order);
        parts_free(&choices);
        text = close + 1;
    }
}

static void shuffle_tags(const char *text, const CaptionRule *rule, Random random, FILE *out) {
    const char *separator = rule->separator[0] ? rule->separator : ",", *between = "";
    Parts tags = split(text, strlen(text), separator);
    int64_t *order = permutation(&random, rule->keep_tokens, tags.count);
    char *spaced = string_format("%s%s", separator, separator[strlen(separator) - 1] == ' ' ? "" : " ");
    for (int64_t i = 0; i < tags.count; i++) {
        char *tag = tags.items[order[i]];
        text_trim(tag);
        if (tag[0]) {
            (void)fprintf(out, "%s%s", between, tag);
            between = spaced;
        }
    }
    free(spaced);
    free(order);
    parts_free(&tags);
}

static char *rewrite(const char *text, const CaptionRule *rule, uint64_t seed, int64_t number, bool shuffle) {
    char *result;
    size_t size;
    FILE *out = memory_required(open_memstream(&result, &size));
    if (shuffle)
        shuffle_tags(text, rule, random_stream(seed, RANDOM_CAPTION_CHOICE, (uint64_t)number), out);
    else if (rule->wildcards)
        draw_wildcards(text, random_stream(seed, RANDOM_CAPTION_CHOICE, 0), number, out);
    else
        (void)fputs(text, out);
    if (fclose(out) != 0)
        abort();
    return result;
}

char *caption_variant(const char *text, const CaptionRule *rule, int64_t number) {
    uint64_t seed;
    Hash hash = hash_bytes(text, (int64_t)strlen(text));
    memcpy(&seed, hash.bytes, sizeof seed);
    char *drawn = rewrite(text, rule, seed, number, false);
    if (!rule->shuffle || number == 0)
        return drawn;
    char *shuffled = rewrite(drawn, rule, seed, number, true);
    free(drawn);
    return shuffled;
}

int64_t caption_most_choices(const char *text) {
    int64_t most = 0, choices = 0; // the second is 0 outside a wildcard
    for (; *text; text++) {
        if (!choices && *text == '{' && text[1] == '{') {
            text++;
        } else if (*text == (choices ? '|' : '{')) {
            choices++;
        } else if (*text == '}') {
            most = max_i64(most, choices);
            choices = 0;
        }
    }
    return most;
}
