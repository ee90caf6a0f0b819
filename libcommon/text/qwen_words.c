#include "text/qwen_words.h"

#include "text/pattern.h"
#include "text/unicode.h"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"

// The split as tokenizer.json has it.
static const char published_split[] = CONTRACTIONS
    "|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

// The tokenizers library splits by Unicode 16. These add what PCRE2 lacks if its tables are Unicode 14's.
#define LETTER                                                                                       \
    "\\p{L}\\x{1C89}-\\x{1C8A}\\x{A7CB}-\\x{A7CD}\\x{A7DA}-\\x{A7DC}\\x{105C0}-\\x{105F3}"           \
    "\\x{10D4A}-\\x{10D65}\\x{10D6F}-\\x{10D85}\\x{10EC2}-\\x{10EC4}\\x{1123F}-\\x{11240}"           \
    "\\x{11380}-\\x{11389}\\x{1138B}\\x{1138E}\\x{11390}-\\x{113B5}\\x{113B7}\\x{113D1}\\x{113D3}"   \
    "\\x{11BC0}-\\x{11BE0}\\x{11F02}\\x{11F04}-\\x{11F10}\\x{11F12}-\\x{11F33}\\x{1342F}"            \
    "\\x{13441}-\\x{13446}\\x{13460}-\\x{143FA}\\x{16100}-\\x{1611D}\\x{16D40}-\\x{16D6C}\\x{18CFF}" \
    "\\x{1B132}\\x{1B155}\\x{1DF25}-\\x{1DF2A}\\x{1E030}-\\x{1E06D}\\x{1E4D0}-\\x{1E4EB}"            \
    "\\x{1E5D0}-\\x{1E5ED}\\x{1E5F0}\\x{2B739}\\x{2EBF0}-\\x{2EE5D}\\x{31350}-\\x{323AF}"
#define NUMBER                                                                                   \
    "\\p{N}\\x{10D40}-\\x{10D49}\\x{116D0}-\\x{116E3}\\x{11BF0}-\\x{11BF9}\\x{11F50}-\\x{11F59}" \
    "\\x{16130}-\\x{16139}\\x{16D70}-\\x{16D79}\\x{1CCF0}-\\x{1CCF9}\\x{1D2C0}-\\x{1D2D3}"       \
    "\\x{1E4F0}-\\x{1E4F9}\\x{1E5F1}-\\x{1E5FA}"
// PCRE2's \s would also match U+180E.
#define SPACE "\\t-\\r\\x{85}\\p{Z}"

static const char split[] = CONTRACTIONS "|[^\\r\\n" LETTER NUMBER "]?[" LETTER "]+|[" NUMBER "]"
                                         "| ?[^" SPACE LETTER NUMBER "]+[\\r\\n]*|[" SPACE
                                         "]*[\\r\\n]+|[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+";

// The library normalises by Unicode 9, so it neither reorders nor composes the marks and scripts that came
// later. U+11A7 is here because utf8proc drops it after a Hangul syllable.
#define NEVER_COMPOSED                                                                                   \
    "\\x{7FD}\\x{897}-\\x{89F}\\x{8CA}-\\x{8D3}\\x{9FE}\\x{C3C}\\x{D3B}-\\x{D3C}\\x{EBA}\\x{11A7}"       \
    "\\x{1715}\\x{1ABF}-\\x{1AFF}\\x{1DF6}-\\x{1DFA}\\x{A82C}\\x{105C0}-\\x{105FF}\\x{10D00}-\\x{10FFF}" \
    "\\x{11070}\\x{1133B}\\x{11380}-\\x{113FF}\\x{1145E}\\x{11800}-\\x{1184F}\\x{11900}-\\x{11AAF}"      \
    "\\x{11D00}-\\x{11F5F}\\x{16100}-\\x{1613F}\\x{16D40}-\\x{16D7F}\\x{16FF0}-\\x{16FF1}"               \
    "\\x{1E08F}-\\x{1E7FF}"

static const char composable_run[] = "[" NEVER_COMPOSED "]|[^" NEVER_COMPOSED "]+";

struct QwenWords {
    Pattern *composable_run, *split;
};

// Whether a setting is absent, null, false, zero or empty.
static bool is_off(const json_t *section, const char *key) {
    const json_t *value = json_object_get(section, key);
    return !json_is_true(value) && json_number_value(value) == 0 && json_string_length(value) == 0;
}

static bool is_published_split(json_t *steps) {
    const char *source, *behavior, *type;
    int invert, add_prefix_space, use_regex;
    return json_unpack(steps, "[{s:{s:s},s:s,s:b},{s:s,s:b,s:b}!]", "pattern", "Regex", &source, "behavior",
                       &behavior, "invert", &invert, "type", &type, "add_prefix_space", &add_prefix_space,
                       "use_regex", &use_regex) == 0 &&
           !strcmp(source, published_split) && !strcmp(behavior, "Isolated") && !invert &&
           !strcmp(type, "ByteLevel") && !add_prefix_space && !use_regex;
}

bool qwen_words_check_steps(const JsonFile *file, Error *error) {
    json_auto_t *normalizers = section_steps(file, "normalizer", "normalizers");
    if (json_array_size(normalizers) != 1 || strcmp(section_type(json_array_get(normalizers, 0)), "NFC") != 0)
        return fail_unsupported(error, file, "a normalizer other than", "NFC");
    json_auto_t *pre_tokenizers = section_steps(file, "pre_tokenizer", "pretokenizers");
    if (!is_published_split(pre_tokenizers))
        return fail_unsupported(error, file, "a pre-tokenizer other than that of", "Qwen2Tokenizer");

    // ByteLevel changes only offsets, and a template of one piece is the text alone.
    json_auto_t *processors = section_steps(file, "post_processor", "processors");
    size_t index;
    json_t *processor;
    json_array_foreach(processors, index, processor) {
        if (strcmp(section_type(processor), "ByteLevel") != 0 &&
            json_array_size(json_object_get(processor, "single")) != 1)
            return fail_unsupported(error, file, "this form of the post-processor", section_type(processor));
    }

    static const char *const settings[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                                           "ignore_merges"};
    for (int i = 0; i < COUNT_OF(settings); i++)
        if (!is_off(json_object_get(file->root, "model"), settings[i]))
            return fail_unsupported(error, file, "the setting", settings[i]);
    return true;
}

bool qwen_words_create(QwenWords **words, Error *error) {
    *words = NEW(QwenWords, 1);
    return pattern_compile(composable_run, false, &(*words)->composable_run, error) &&
           pattern_compile(split, false, &(*words)->split, error);
}

void qwen_words_free(QwenWords *words) {
    if (!words)
        return;
    pattern_free(words->composable_run);
    pattern_free(words->split);
    free(words);
}

bool qwen_words_encode(const QwenWords *words, const Bpe *bpe, Span text, Tokens *tokens, Error *error) {
    AUTO_FREE char *normal = NEW(char, 3 * text.bytes + 1); // NFC at most triples UTF-8
    char *end = normal;
    for (Span run; pattern_next(words->composable_run, &text, &run);) {
        AUTO_FREE char *composed = span_copy(run);
        if (!unicode_compose(&composed, false, error))
            return false;
        end = stpcpy(end, composed);
    }
    for (Span rest = span_of(normal), word; pattern_next(words->split, &rest, &word);)
        bpe_encode_word(bpe, word, NO_TOKEN, tokens);
    return true;
}
