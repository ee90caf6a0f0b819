#include "text/clip_bpe.h"

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "text/pattern.h"
#include "text/tokenizer_file.h"
#include "text/unicode.h"
#include "text/vocabulary.h"

#include <string.h>
#include <utf8proc.h>

enum { MAX_MERGES = 49152 - 256 - 2, MAX_MERGES_MIB = 64 };

#define END_OF_WORD "</w>"

typedef enum { PATTERN_CONTROL, PATTERN_BLANK, PATTERN_IDEOGRAPH, PATTERN_WORD, PATTERN_COUNT } PatternKind;

static const char *const pattern_sources[PATTERN_COUNT] = {
    [PATTERN_CONTROL] = "(?![\\t\\n\\r])[\\p{C}\\x{FFFD}]",
    [PATTERN_BLANK] = "[\\p{Z}\\t\\n\\r]",
    [PATTERN_IDEOGRAPH] = "[\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAFF}\\x{20000}-\\x{2A6DF}"
                          "\\x{2A700}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]",
    // U+0345 is a mark that case-folds to a letter, and so is in no class of the original pattern.
    [PATTERN_WORD] = "(?i)<\\|startoftext\\|>|<\\|endoftext\\|>|'s|'t|'re|'ve|'m|'ll|'d|\\p{L}+|\\p{N}|"
                     "[^ \\p{L}\\p{N}\\x{345}]+",
};

struct ClipBpe {
    Vocabulary ids;
    Vocabulary ranks; // of "FIRST SECOND"
    Pattern *patterns[PATTERN_COUNT];
    int32_t alphabet[256]; // the printable character that stands for each byte
};

static bool read_vocabulary(ClipBpe *bpe, const JsonFile *file, Error *error) {
    bool ok = true;
    for (void *item = json_object_iter(file->root); ok && item;
         item = json_object_iter_next(file->root, item)) {
        const char *token = json_object_iter_key(item);
        int64_t id = 0;
        ok = json_file_int(file, token, JSON_REQUIRED, 0, TOKEN_ID_LIMIT, &id, error);
        vocabulary_add(&bpe->ids, span_of(token), (int32_t)id);
    }
    vocabulary_sort(&bpe->ids);
    return ok;
}

static bool add_merge(ClipBpe *bpe, const char *line) {
    const char *space = strchr(line, ' ');
    if (!space || space == line || !space[1] || strchr(space + 1, ' '))
        return false;
    vocabulary_add(&bpe->ranks, span_of(line), (int32_t)bpe->ranks.count);
    return true;
}

static bool load_merges(ClipBpe *bpe, const char *path, Error *error) {
    char *text;
    if (!file_read(path, MAX_MERGES_MIB * MIB, &text, NULL, error))
        return false;
    char *rest;
    bool ok = strtok_r(text, "\r\n", &rest) || fail(error, "%s is empty; download it again", path);
    for (char *line; ok && bpe->ranks.count < MAX_MERGES && (line = strtok_r(NULL, "\r\n", &rest));)
        ok = add_merge(bpe, line) || fail(error, "%s: merge %lld is not a pair of tokens; download it again",
                                          path, (long long)bpe->ranks.count + 1);
    free(text);
    vocabulary_sort(&bpe->ranks);
    return ok;
}

// Each is "FIRST SECOND", or a list of the two.
static bool read_merges(ClipBpe *bpe, const JsonFile *file, const json_t *merges, Error *error) {
    bool ok = json_is_array(merges);
    for (size_t i = 0; ok && i < json_array_size(merges); i++) {
        json_t *merge = json_array_get(merges, i);
        const char *first, *second;
        AUTO_FREE char *line = json_unpack(merge, "[ss!]", &first, &second) == 0
                                   ? string_format("%s %s", first, second)
                               : json_is_string(merge) ? string_copy(json_string_value(merge))
                                                       : NULL;
        ok = line && add_merge(bpe, line);
    }
    vocabulary_sort(&bpe->ranks);
    return ok || fail_malformed(error, file, "the list of merges");
}

static bool create(ClipBpe **bpe, Error *error) {
    *bpe = NEW(ClipBpe, 1);
    for (int byte = 0, spare = 256; byte < 256; byte++) {
        bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        (*bpe)->alphabet[byte] = printable ? byte : spare++;
    }
    for (int i = 0; i < PATTERN_COUNT; i++)
        if (!pattern_compile(pattern_sources[i], false, &(*bpe)->patterns[i], error))
            return false;
    return true;
}

bool clip_bpe_open(const char *vocab_path, const char *merges_path, ClipBpe **bpe, Error *error) {
    JsonFile vocab = {0};
    bool ok = create(bpe, error) && json_file_load(vocab_path, &vocab, error) &&
              read_vocabulary(*bpe, &vocab, error);
    json_file_close(&vocab);
    return ok && load_merges(*bpe, merges_path, error);
}

// As transformers' CLIPTokenizer does, it takes only the vocabulary and the merges from the file.
bool clip_bpe_read(const JsonFile *file, ClipBpe **bpe, Error *error) {
    const json_t *model = json_object_get(file->root, "model");
    const char *suffix = json_get_string(model, "end_of_word_suffix");
    JsonFile vocab = {json_object_get(model, "vocab"), file->path};
    if (!json_is_object(vocab.root) || !suffix || strcmp(suffix, END_OF_WORD) != 0)
        return fail(error, "%s is not CLIP's tokenizer; use the model's own tokenizer", file->path);
    return create(bpe, error) && read_vocabulary(*bpe, &vocab, error) &&
           read_merges(*bpe, file, json_object_get(model, "merges"), error);
}

void clip_bpe_close(ClipBpe *bpe) {
    if (!bpe)
        return;
    vocabulary_free(&bpe->ids);
    vocabulary_free(&bpe->ranks);
    for (int i = 0; i < PATTERN_COUNT; i++)
        pattern_free(bpe->patterns[i]);
    free(bpe);
}

int32_t clip_bpe_find(const ClipBpe *bpe, const char *token) {
    return vocabulary_find(&bpe->ids, span_of(token));
}

// The rank of merging a symbol with the next one.
enum { RANK_NONE = INT32_MAX, RANK_STALE = -1 };

typedef struct {
    Span text;
    int32_t rank;
} Symbol;

// A word in the byte alphabet. Its symbols lie end to end in `letters`.
typedef struct {
    char *letters, *pair;
    Symbol *symbols;
    int64_t count;
} Word;

static Word word_from_bytes(const ClipBpe *bpe, Span text) {
    int64_t capacity = 2 * text.bytes + (int64_t)sizeof END_OF_WORD;
    Word word = {NEW(char, capacity), NEW(char, capacity), NEW(Symbol, text.bytes), text.bytes};
    char *next = word.letters;
    for (int64_t i = 0; i < text.bytes; i++) {
        int64_t bytes = utf8proc_encode_char(bpe->alphabet[(uint8_t)text.data[i]], (uint8_t *)next);
        word.symbols[i] = (Symbol){{next, bytes}, RANK_STALE};
        next += bytes;
    }
    memcpy(next, END_OF_WORD, sizeof END_OF_WORD);
    word.symbols[word.count - 1].text.bytes += (int64_t)strlen(END_OF_WORD);
    return word;
}

static int32_t pair_rank(const ClipBpe *bpe, Span first, Span second, char *pair) {
    memcpy(pair, first.data, (size_t)first.bytes);
    pair[first.bytes] = ' ';
    memcpy(pair + first.bytes + 1, second.data, (size_t)second.bytes);
    int32_t rank = vocabulary_find(&bpe->ranks, (Span){pair, first.bytes + 1 + second.bytes});
    return rank == VOCABULARY_ABSENT ? RANK_NONE : rank;
}

static int32_t best_rank(const ClipBpe *bpe, Word *word) {
    int32_t best = RANK_NONE;
    for (Symbol *symbol = word->symbols; symbol < word->symbols + word->count - 1; symbol++) {
        if (symbol->rank == RANK_STALE)
            symbol->rank = pair_rank(bpe, symbol[0].text, symbol[1].text, word->pair);
        best = symbol->rank < best ? symbol->rank : best;
    }
    return best;
}

static void merge_all(Word *word, int32_t rank) {
    int64_t kept = 0;
    for (int64_t i = 0; i < word->count; i++) {
        Symbol symbol = word->symbols[i];
        if (symbol.rank == rank) {
            symbol.text.bytes += word->symbols[++i].text.bytes;
            symbol.rank = RANK_STALE;
            if (kept > 0)
                word->symbols[kept - 1].rank = RANK_STALE;
        }
        word->symbols[kept++] = symbol;
    }
    word->count = kept;
}

static void add_token(const ClipBpe *bpe, Span token, int32_t unknown_id, Tokens *tokens) {
    int32_t id = vocabulary_find(&bpe->ids, token);
    tokens_add(tokens, id == VOCABULARY_ABSENT ? unknown_id : id);
}

static void encode_word(const ClipBpe *bpe, Span text, int32_t unknown_id, Tokens *tokens) {
    // Written in capitals, the two markers are not added tokens, but still end up whole.
    if (span_equals(text, "<|startoftext|>") || span_equals(text, "<|endoftext|>")) {
        add_token(bpe, text, unknown_id, tokens);
        return;
    }
    Word word = word_from_bytes(bpe, text);
    for (int32_t rank; (rank = best_rank(bpe, &word)) != RANK_NONE;)
        merge_all(&word, rank);
    for (int64_t i = 0; i < word.count; i++)
        add_token(bpe, word.symbols[i].text, unknown_id, tokens);
    free(word.letters);
    free(word.pair);
    free(word.symbols);
}

bool clip_bpe_encode(const ClipBpe *bpe, Span text, int32_t unknown_id, Tokens *tokens, Error *error) {
    AUTO_FREE char *clean = span_copy(text);
    bool ok = pattern_replace(bpe->patterns[PATTERN_CONTROL], "", true, &clean, error) &&
              pattern_replace(bpe->patterns[PATTERN_BLANK], " ", true, &clean, error) &&
              pattern_replace(bpe->patterns[PATTERN_IDEOGRAPH], " $0 ", false, &clean, error) &&
              unicode_compose(&clean, false, error);
    if (ok) {
        unicode_lower(&clean);
        Span rest = span_of(clean);
        for (Span word; pattern_next(bpe->patterns[PATTERN_WORD], &rest, &word);)
            encode_word(bpe, word, unknown_id, tokens);
    }
    return ok;
}
