#include "text/clip_bpe.h"

#include "base/files.h"
#include "base/hash_map.h"
#include "text/pattern.h"
#include "text/unicode.h"

#include <utf8proc.h>

enum { MAX_MERGES = 49152 - 256 - 2, MAX_MERGES_BYTES = 64 << 20 };

#define END_OF_WORD "</w>"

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

struct ClipBpe {
    HashMap ids;   // by the hash of a token
    HashMap ranks; // by that of "FIRST SECOND"
    int64_t merge_count;
    Pattern *patterns[PATTERN_COUNT];
    int32_t alphabet[256]; // the printable character that stands for each byte
};

static bool read_vocabulary(ClipBpe *bpe, const JsonFile *file, Error *error) {
    const char *token;
    json_t *value;
    json_object_foreach(file->root, token, value) {
        int64_t id;
        if (!json_file_int(file, token, JSON_REQUIRED, 0, TOKEN_ID_LIMIT, &id, error))
            return false;
        hash_map_set(&bpe->ids, hash_string(token), id);
    }
    return true;
}

static bool add_merge(ClipBpe *bpe, const char *line) {
    const char *space = strchr(line, ' ');
    if (!space || space == line || !space[1] || strchr(space + 1, ' '))
        return false;
    hash_map_set(&bpe->ranks, hash_string(line), bpe->merge_count++);
    return true;
}

static bool load_merges(ClipBpe *bpe, const char *path, Error *error) {
    AUTO_FREE char *text = NULL;
    if (!file_read(path, MAX_MERGES_BYTES, &text, NULL, error))
        return false;
    char *rest;
    if (!strtok_r(text, "\r\n", &rest))
        return fail(error, "%s is empty; download it again", path);
    for (char *line; bpe->merge_count < MAX_MERGES && (line = strtok_r(NULL, "\r\n", &rest));)
        if (!add_merge(bpe, line))
            return fail(error, "%s: merge %lld is not a pair of tokens; download it again", path,
                        (long long)bpe->merge_count + 1);
    return true;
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
    hash_map_free(&bpe->ids);
    hash_map_free(&bpe->ranks);
    for (int i = 0; i < PATTERN_COUNT; i++)
        pattern_free(bpe->patterns[i]);
    free(bpe);
}

int32_t clip_bpe_find(const ClipBpe *bpe, const char *token) {
    return (int32_t)hash_map_get(&bpe->ids, hash_string(token));
}

// The rank of merging a symbol with the next one.
enum { RANK_NONE = INT32_MAX, RANK_STALE = -1 };

typedef struct {
    Span text;
    int64_t rank;
} Symbol;

// A word in the byte alphabet. Its symbols lie end to end in memory.
typedef struct {
    Symbol *symbols;
    int64_t count;
    char *pair; // room for two of them
} Word;

static int64_t pair_rank(const ClipBpe *bpe, Span first, Span second, char *pair) {
    char *end = mempcpy(pair, first.data, (size_t)first.bytes);
    *end++ = ' ';
    end = mempcpy(end, second.data, (size_t)second.bytes);
    int64_t rank = hash_map_get(&bpe->ranks, hash_bytes(pair, end - pair));
    return rank == HASH_MAP_ABSENT ? RANK_NONE : rank;
}

static int64_t best_rank(const ClipBpe *bpe, Word *word) {
    int64_t best = RANK_NONE;
    for (Symbol *symbol = word->symbols; symbol < word->symbols + word->count - 1; symbol++) {
        if (symbol->rank == RANK_STALE)
            symbol->rank = pair_rank(bpe, symbol[0].text, symbol[1].text, word->pair);
        best = min_i64(best, symbol->rank);
    }
    return best;
}

static void merge_all(Word *word, int64_t rank) {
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
    int64_t id = hash_map_get(&bpe->ids, hash_bytes(token.data, token.bytes));
    tokens_add(tokens, id == HASH_MAP_ABSENT ? unknown_id : (int32_t)id);
}

static void encode_word(const ClipBpe *bpe, Span text, int32_t unknown_id, Tokens *tokens) {
    // Written in capitals, the two markers are not added tokens, but still end up whole.
    if (span_equals(text, "<|startoftext|>") || span_equals(text, "<|endoftext|>")) {
        add_token(bpe, text, unknown_id, tokens);
        return;
    }
    int64_t capacity = 2 * text.bytes + (int64_t)sizeof END_OF_WORD;
    AUTO_FREE char *letters = NEW(char, capacity), *pair = NEW(char, capacity);
    AUTO_FREE Symbol *symbols = NEW(Symbol, text.bytes);
    char *next = letters;
    for (int64_t i = 0; i < text.bytes; i++) {
        int64_t bytes = utf8proc_encode_char(bpe->alphabet[(uint8_t)text.data[i]], (uint8_t *)next);
        symbols[i] = (Symbol){{next, bytes}, RANK_STALE};
        next += bytes;
    }
    symbols[text.bytes - 1].text.bytes += stpcpy(next, END_OF_WORD) - next;
    Word word = {symbols, text.bytes, pair};
    for (int64_t rank; (rank = best_rank(bpe, &word)) != RANK_NONE;)
        merge_all(&word, rank);
    for (int64_t i = 0; i < word.count; i++)
        add_token(bpe, symbols[i].text, unknown_id, tokens);
}

bool clip_bpe_encode(const ClipBpe *bpe, Span text, int32_t unknown_id, Tokens *tokens, Error *error) {
    AUTO_FREE char *clean = span_copy(text);
    if (!pattern_replace(bpe->patterns[PATTERN_CONTROL], "", true, &clean, error) ||
        !pattern_replace(bpe->patterns[PATTERN_BLANK], " ", true, &clean, error) ||
        !pattern_replace(bpe->patterns[PATTERN_IDEOGRAPH], " $0 ", false, &clean, error) ||
        !unicode_compose(&clean, false, error))
        return false;
    unicode_lower(&clean);
    for (Span rest = span_of(clean), word; pattern_next(bpe->patterns[PATTERN_WORD], &rest, &word);)
        encode_word(bpe, word, unknown_id, tokens);
    return true;
}
