#include "text/bpe.h"

#include "base/files.h"
#include "base/hash_map.h"

#include <utf8proc.h>

enum { BYTE_VALUES = 256, MAX_MERGES_BYTES = 64 << 20 };

struct Bpe {
    HashMap ids;   // by the hash of a token
    HashMap ranks; // by that of "FIRST SECOND"
    int64_t merge_count;
    bool lacks_a_merged_token;
    const char *end_of_word;
    char alphabet[BYTE_VALUES][3]; // in UTF-8
};

Bpe *bpe_create(const char *end_of_word) {
    Bpe *bpe = NEW(Bpe, 1);
    bpe->end_of_word = end_of_word;
    for (int byte = 0, spare = BYTE_VALUES; byte < BYTE_VALUES; byte++) {
        bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        utf8proc_encode_char(printable ? byte : spare++, (uint8_t *)bpe->alphabet[byte]);
    }
    return bpe;
}

void bpe_free(Bpe *bpe) {
    if (!bpe)
        return;
    hash_map_free(&bpe->ids);
    hash_map_free(&bpe->ranks);
    free(bpe);
}

int32_t bpe_find(const Bpe *bpe, Span token) {
    return (int32_t)hash_map_get(&bpe->ids, hash_bytes(token.data, token.bytes));
}

bool bpe_read_vocabulary(Bpe *bpe, const JsonFile *vocabulary, Error *error) {
    const char *token;
    json_t *value;
    json_object_foreach(vocabulary->root, token, value) {
        int64_t id;
        if (!json_file_int(vocabulary, token, JSON_REQUIRED, 0, TOKEN_ID_LIMIT, &id, error))
            return false;
        hash_map_set(&bpe->ids, hash_string(token), id);
    }
    return true;
}

// `line` is "FIRST SECOND", and is overwritten.
static bool add_merge(Bpe *bpe, char *line) {
    char *space = strchr(line, ' ');
    if (!space || space == line || !space[1] || strchr(space + 1, ' '))
        return false;
    hash_map_set(&bpe->ranks, hash_string(line), bpe->merge_count++);
    memmove(space, space + 1, strlen(space));
    bpe->lacks_a_merged_token |= bpe_find(bpe, span_of(line)) < 0;
    return true;
}

bool bpe_load_merges(Bpe *bpe, const char *path, int64_t limit, Error *error) {
    AUTO_FREE char *text = NULL;
    if (!file_read(path, MAX_MERGES_BYTES, &text, NULL, error))
        return false;
    char *rest, *line = strtok_r(text, "\r\n", &rest);
    if (!line)
        return fail(error, "%s is empty; download it again", path);
    if (strstr(line, "#version"))
        line = strtok_r(NULL, "\r\n", &rest);
    for (; line && bpe->merge_count < limit; line = strtok_r(NULL, "\r\n", &rest))
        if (!add_merge(bpe, line))
            return fail(error, "%s: merge %lld is not a pair of tokens; download it again", path,
                        (long long)bpe->merge_count + 1);
    return true;
}

// Each is "FIRST SECOND", or a list of the two.
bool bpe_read_merges(Bpe *bpe, const JsonFile *file, const json_t *merges, Error *error) {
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

bool bpe_is_complete(const Bpe *bpe, int64_t added_count) {
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        if (bpe_find(bpe, span_of(bpe->alphabet[byte])) < 0)
            return false;
    return !bpe->lacks_a_merged_token && bpe->ids.count - added_count <= BYTE_VALUES + bpe->ranks.count;
}

// A word's symbols lie end to end in memory, and form a linked list. One that was merged away has no text.
typedef struct {
    Span text;
    int32_t previous, next; // -1 at the ends
    int32_t rank;           // of the merge with the next one, or HASH_MAP_ABSENT
} Symbol;

typedef struct {
    const Bpe *bpe;
    Symbol *symbols;
    char *pair;    // room for two symbols
    int64_t *heap; // rank << 32 | symbol, so the leftmost of the best merges is first; some are out of date
    int64_t heap_count;
} Word;

static void heap_push(Word *word, int64_t entry) {
    int64_t at = word->heap_count++;
    for (; at > 0 && entry < word->heap[(at - 1) / 2]; at = (at - 1) / 2)
        word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = entry;
}

static int64_t heap_pop(Word *word) {
    int64_t *heap = word->heap;
    int64_t first = heap[0], last = heap[--word->heap_count], at = 0;
    for (int64_t child; (child = 2 * at + 1) < word->heap_count; at = child) {
        child += child + 1 < word->heap_count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static void queue_merge(Word *word, int32_t index) {
    Symbol *symbol = &word->symbols[index];
    symbol->rank = HASH_MAP_ABSENT;
    if (symbol->next < 0)
        return;
    Span second = word->symbols[symbol->next].text;
    char *end = mempcpy(word->pair, symbol->text.data, (size_t)symbol->text.bytes);
    *end++ = ' ';
    end = mempcpy(end, second.data, (size_t)second.bytes);
    symbol->rank = (int32_t)hash_map_get(&word->bpe->ranks, hash_bytes(word->pair, end - word->pair));
    if (symbol->rank != HASH_MAP_ABSENT)
        heap_push(word, (int64_t)symbol->rank << 32 | index);
}

static void merge_with_next(Word *word, int32_t index) {
    Symbol *symbol = &word->symbols[index], *second = &word->symbols[symbol->next];
    symbol->text.bytes += second->text.bytes;
    symbol->next = second->next;
    *second = (Symbol){.rank = HASH_MAP_ABSENT};
    if (symbol->next >= 0)
        word->symbols[symbol->next].previous = index;
    if (symbol->previous >= 0)
        queue_merge(word, symbol->previous);
    queue_merge(word, index);
}

void bpe_encode_word(const Bpe *bpe, Span text, int32_t unknown_id, Tokens *tokens) {
    int32_t count = (int32_t)text.bytes;
    int64_t capacity = 2 * text.bytes + span_of(bpe->end_of_word).bytes + 1;
    AUTO_FREE char *letters = NEW(char, capacity), *pair = NEW(char, capacity);
    AUTO_FREE Symbol *symbols = NEW(Symbol, count);
    AUTO_FREE int64_t *heap = NEW(int64_t, 2 * text.bytes); // a merge takes one entry and adds two
    char *end = letters;
    for (int32_t i = 0; i < count; i++) {
        bool last = i == count - 1;
        char *start = end;
        end = stpcpy(stpcpy(end, bpe->alphabet[(uint8_t)text.data[i]]), last ? bpe->end_of_word : "");
        symbols[i] = (Symbol){{start, end - start}, .previous = i - 1, .next = last ? -1 : i + 1};
    }

    Word word = {bpe, symbols, pair, heap, 0};
    for (int32_t i = 0; i < count; i++)
        queue_merge(&word, i);
    while (word.heap_count > 0) {
        int64_t entry = heap_pop(&word);
        int32_t index = (int32_t)(entry & INT32_MAX);
        if (symbols[index].rank == entry >> 32)
            merge_with_next(&word, index);
    }

    for (int32_t i = 0; i >= 0; i = symbols[i].next) {
        int32_t id = bpe_find(bpe, symbols[i].text);
        tokens_add(tokens, id < 0 ? unknown_id : id);
    }
}
