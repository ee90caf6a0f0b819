#include "base/words.h"

#include "base/encoding.h"
#include "base/memory.h"

#include <ctype.h>
#include <math.h>

char *as_keyword(const char *text) {
    char *lower = string_copy(text);
    for (char *letter = lower; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    text_trim(lower);
    return lower;
}

char *shell_word(const char *text) {
    bool is_plain = text[0];
    for (const char *letter = text; *letter; letter++)
        is_plain = is_plain && (isalnum((unsigned char)*letter) || strchr("+,-./:=@_", *letter));
    if (is_plain)
        return string_copy(text);
    char *word = NEW(char, 4 * (int64_t)strlen(text) + 3), *end = stpcpy(word, "'");
    for (; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    *end = '\'';
    return word;
}

char *text_replace(const char *text, const char *part, const char *replacement) {
    char *result = NEW(char, strlen(text) * (1 + strlen(replacement) / strlen(part)) + 1), *end = result;
    for (const char *at; (at = strstr(text, part)); text = at + strlen(part))
        end = stpcpy(mempcpy(end, text, (size_t)(at - text)), replacement);
    memcpy(end, text, strlen(text) + 1);
    return result;
}

bool text_to_real(const char *text, double *value) {
    AUTO_FREE char *plain = string_copy(text);
    char *end = plain;
    for (const char *at = text; *at; at++)
        if (*at != '_' || at == text || !isdigit((unsigned char)at[-1]) || !isdigit((unsigned char)at[1]))
            *end++ = *at;
    *end = '\0';
    *value = strtod(plain, &end);
    return end != plain && !end[strspn(end, " ")] && isfinite(*value);
}
