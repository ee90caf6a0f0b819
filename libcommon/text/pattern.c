#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

static bool fail_with_code(Error *error, int code) {
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(code, reason, sizeof reason);
    return fail(error, "a regular expression failed: %s", (const char *)reason);
}

bool pattern_compile(const char *source, bool literal, Pattern **pattern, Error *error) {
    int problem;
    PCRE2_SIZE offset;
    uint32_t options = PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP);
    *pattern = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, options, &problem, &offset, NULL);
    return *pattern || fail_with_code(error, problem);
}

void pattern_free(Pattern *pattern) {
    pcre2_code_free(pattern);
}

bool pattern_next(const Pattern *pattern, Span *rest, Span *match) {
    pcre2_match_data *result = memory_required(pcre2_match_data_create(1, NULL));
    bool found = pcre2_match(pattern, (PCRE2_SPTR)rest->data, (PCRE2_SIZE)rest->bytes, 0,
                             PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, result, NULL) >= 0;
    if (found) {
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(result);
        *match = (Span){rest->data + bounds[0], (int64_t)(bounds[1] - bounds[0])};
        *rest = (Span){rest->data + bounds[1], rest->bytes - (int64_t)bounds[1]};
    }
    pcre2_match_data_free(result);
    return found;
}

bool pattern_replace(const Pattern *pattern, const char *replacement, bool literal, char **text,
                     Error *error) {
    uint32_t options =
        PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH | (literal ? PCRE2_SUBSTITUTE_LITERAL : 0);
    PCRE2_SIZE bytes = strlen(*text) + 1;
    // A result that does not fit leaves its size in `bytes`, so the second try succeeds.
    int status = PCRE2_ERROR_NOMEMORY;
    for (int attempt = 0; attempt < 2 && status == PCRE2_ERROR_NOMEMORY; attempt++) {
        char *result = NEW(char, (int64_t)bytes);
        status =
            pcre2_substitute(pattern, (PCRE2_SPTR)*text, PCRE2_ZERO_TERMINATED, 0, options, NULL, NULL,
                             (PCRE2_SPTR)replacement, PCRE2_ZERO_TERMINATED, (PCRE2_UCHAR *)result, &bytes);
        if (status >= 0) {
            free(*text);
            *text = result;
            return true;
        }
        free(result);
    }
    return fail_with_code(error, status);
}
