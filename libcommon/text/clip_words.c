#include "text/clip_words.h"

#include "text/pattern.h"
#include "text/unicode.h"

enum { PATTERN_CONTROL, PATTERN_BLANK, PATTERN_IDEOGRAPH, PATTERN_WORD, PATTERN_COUNT };

static const char *const pattern_sources[PATTERN_COUNT] = {
    [PATTERN_CONTROL] = "(?![\\t\\n\\r])[\\p{C}\\x{FFFD}]",
    [PATTERN_BLANK] = "[\\p{Z}\\t\\n\\r]",
    [PATTERN_IDEOGRAPH] = "[\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}"
                          "\\x{2A700}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]",
    // U+0345 is a mark that case-folds to a letter, and so is in no class of the original pattern.
    [PATTERN_WORD] = "(?i)<\\|startoftext\\|>|<\\|endoftext\\|>|'s|'t|'re|'ve|'m|'ll|'d|\\p{L}+|\\p{N}|"
                     "[^ \\p{L}\\p{N}\\x{345}]+",
};

struct ClipWords {
    Pattern *patterns[PATTERN_COUNT];
};

bool clip_words_create(ClipWords **words, Error *error) {
    *words = NEW(ClipWords, 1);
    for (int i = 0; i < PATTERN_COUNT; i++)
        if (!pattern_compile(pattern_sources[i], false, &(*words)->patterns[i], error))
            return false;
    return true;
}

void clip_words_free(ClipWords *words) {
    for (int i = 0; words && i < PATTERN_COUNT; i++)
        pattern_free(words->patterns[i]);
    free(words);
}

bool clip_words_encode(const ClipWords *words, const Bpe *bpe, Span text, int32_t unknown_id, Tokens *tokens,
                       Error *error) {
    AUTO_FREE char *clean = span_copy(text);
    if (!pattern_replace(words->patterns[PATTERN_CONTROL], "", true, &clean, error) ||
        !pattern_replace(words->patterns[PATTERN_BLANK], " ", true, &clean, error) ||
        !pattern_replace(words->patterns[PATTERN_IDEOGRAPH], " $0 ", false, &clean, error) ||
        !unicode_compose(&clean, false, error))
        return false;
    unicode_lower(&clean);
    for (Span rest = span_of(clean), word; pattern_next(words->patterns[PATTERN_WORD], &rest, &word);) {
        // Written in capitals, the two markers are not added tokens, but still end up whole.
        if (span_equals(word, "<|startoftext|>") || span_equals(word, "<|endoftext|>")) {
            int32_t id = bpe_find(bpe, word);
            tokens_add(tokens, id < 0 ? unknown_id : id);
        } else {
            bpe_encode_word(bpe, word, unknown_id, tokens);
        }
    }
    return true;
}
