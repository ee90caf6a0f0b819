#include "text/unigram.h"

#include "text/normalizer.h"
#include "text/unicode.h"

#include <math.h>

// SentencePiece's mark for a space, U+2581.
#define SPACE_MARK "\xe2\x96\x81"
#define UNKNOWN_PENALTY 10.0

typedef enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } Prepend;

typedef struct {
    Span text; // its own copy
    int32_t id;
    double score;
} Piece;

struct Unigram {
    Normalizer normalizer;
    bool split_on_whitespace, split_on_mark;
    Prepend prepend;
    Piece *pieces; // in byte order; of equal ones, the one with the largest id is first
    int64_t count;
    Piece unknown;
};

static int compare_texts(Span a, Span b) {
    int order = memcmp(a.data, b.data, (size_t)min_i64(a.bytes, b.bytes));
    return order ? order : (a.bytes > b.bytes) - (a.bytes < b.bytes);
}

static int compare_pieces(const void *first, const void *second) {
    const Piece *a = first, *b = second;
    int order = compare_texts(a->text, b->text);
    return order ? order : b->id - a->id;
}

// The first piece that starts with `prefix`, or NULL.
static const Piece *first_with_prefix(const Unigram *unigram, Span prefix) {
    int64_t low = 0, high = unigram->count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (compare_texts(unigram->pieces[middle].text, prefix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    const Piece *piece = &unigram->pieces[low];
    return low < unigram->count && span_starts_with(piece->text, prefix) ? piece : NULL;
}

static bool load_metaspace(Unigram *unigram, const JsonFile *step, Error *error) {
    const char *mark = SPACE_MARK;
    const char *scheme = "always";
    unigram->split_on_mark = true;
    if (!json_file_string(step, "replacement", JSON_OPTIONAL, &mark, error) ||
        !json_file_string(step, "prepend_scheme", JSON_OPTIONAL, &scheme, error) ||
        !json_file_bool(step, "split", JSON_OPTIONAL, &unigram->split_on_mark, error))
        return false;
    if (strcmp(mark, SPACE_MARK) != 0)
        return fail_unsupported(error, step, "the replacement for a space", mark);
    if (strcmp(scheme, "never") == 0 || json_is_false(json_object_get(step->root, "add_prefix_space")))
        unigram->prepend = PREPEND_NEVER;
    else if (strcmp(scheme, "first") == 0)
        unigram->prepend = PREPEND_FIRST;
    else if (strcmp(scheme, "always") != 0)
        return fail_unsupported(error, step, "the prepend_scheme", scheme);
    return true;
}

// Metaspace, which older files put after WhitespaceSplit.
static bool load_pre_tokenizer(Unigram *unigram, const JsonFile *file, Error *error) {
    json_auto_t *steps = section_steps(file, "pre_tokenizer", "pretokenizers");
    size_t count = json_array_size(steps);
    if (count == 0)
        return fail_unsupported(error, file, "the pre-tokenizer", "null");
    for (size_t i = 0; i < count; i++) {
        const char *type = section_type(json_array_get(steps, i));
        if (strcmp(type, i < count - 1 ? "WhitespaceSplit" : "Metaspace") != 0)
            return fail_unsupported(error, file, "the pre-tokenizer", type);
    }
    unigram->split_on_whitespace = count > 1;
    return load_metaspace(unigram, &(JsonFile){json_array_get(steps, count - 1), file->path}, error);
}

static bool load_model(Unigram *unigram, const JsonFile *file, Error *error) {
    JsonFile model = {json_object_get(file->root, "model"), file->path};
    const char *type = section_type(model.root);
    if (*type && strcmp(type, "Unigram") != 0)
        return fail_unsupported(error, file, "the model", type);
    if (json_is_true(json_object_get(model.root, "byte_fallback")))
        return fail_unsupported(error, file, "the setting", "byte_fallback");
    const json_t *entries = json_object_get(model.root, "vocab");
    int64_t count = (int64_t)json_array_size(entries);
    if (count == 0 || count > TOKEN_ID_LIMIT)
        return fail_malformed(error, file, "the vocabulary");

    unigram->pieces = NEW(Piece, count);
    double lowest = INFINITY;
    for (int32_t id = 0; id < count; id++) {
        const char *text;
        double score;
        if (json_unpack(json_array_get(entries, (size_t)id), "[sF]", &text, &score) != 0)
            return fail_malformed(error, file, "the vocabulary");
        unigram->pieces[unigram->count++] = (Piece){span_of(string_copy(text)), id, score};
        lowest = fmin(lowest, score);
    }
    qsort(unigram->pieces, (size_t)count, sizeof(Piece), compare_pieces);

    int64_t unknown_id = 0;
    bool ok = json_file_int(&model, "unk_id", JSON_REQUIRED, 0, count - 1, &unknown_id, error);
    unigram->unknown = (Piece){.id = (int32_t)unknown_id, .score = lowest - UNKNOWN_PENALTY};
    return ok;
}

bool unigram_open(const JsonFile *file, Unigram **unigram, Error *error) {
    *unigram = NEW(Unigram, 1);
    return load_model(*unigram, file, error) && normalizer_load(file, &(*unigram)->normalizer, error) &&
           load_pre_tokenizer(*unigram, file, error);
}

void unigram_close(Unigram *unigram) {
    if (!unigram)
        return;
    normalizer_free(&unigram->normalizer);
    for (int64_t i = 0; i < unigram->count; i++)
        free((void *)unigram->pieces[i].text.data);
    free(unigram->pieces);
    free(unigram);
}

int32_t unigram_find(const Unigram *unigram, const char *text) {
    const Piece *piece = first_with_prefix(unigram, span_of(text));
    return piece && span_equals(piece->text, text) ? piece->id : -1;
}

// The best segmentation of a word up to some byte: its score and its last piece. `bytes` is 0 until one is
// found.
typedef struct {
    double score;
    int64_t bytes;
    int32_t id;
} Path;

static void relax(Path *start, int64_t bytes, const Piece *piece) {
    double score = start->score + piece->score;
    if (start[bytes].bytes == 0 || score > start[bytes].score)
        start[bytes] = (Path){score, bytes, piece->id};
}

// Viterbi's algorithm. Neighbouring unknown characters become one token.
static void encode_word(const Unigram *unigram, Span word, Tokens *tokens) {
    AUTO_FREE Path *paths = NEW(Path, word.bytes + 1);
    for (Span rest = word; rest.bytes > 0;) {
        Path *start = &paths[word.bytes - rest.bytes];
        int64_t character_bytes = unicode_first_bytes(rest);
        bool known = false;
        for (int64_t bytes = 1; bytes <= rest.bytes; bytes++) {
            const Piece *piece = first_with_prefix(unigram, (Span){rest.data, bytes});
            if (!piece)
                break;
            if (piece->text.bytes == bytes) {
                relax(start, bytes, piece);
                known |= bytes == character_bytes;
            }
        }
        if (!known)
            relax(start, character_bytes, &unigram->unknown);
        rest = span_after(rest, character_bytes);
    }
    AUTO_FREE int32_t *reversed = NEW(int32_t, word.bytes);
    int64_t count = 0;
    for (int64_t end = word.bytes; end > 0; end -= paths[end].bytes)
        if (paths[end].id != unigram->unknown.id || count == 0 || reversed[count - 1] != unigram->unknown.id)
            reversed[count++] = paths[end].id;
    while (count > 0)
        tokens_add(tokens, reversed[--count]);
}

// Spaces become marks, and each mark begins a word.
static void encode_marked(const Unigram *unigram, Span text, bool starts_text, Tokens *tokens) {
    if (text.bytes == 0)
        return;
    Span mark = span_of(SPACE_MARK);
    AUTO_FREE char *marked = NEW(char, (text.bytes + 1) * mark.bytes + 1);
    char *end = marked;
    bool prepend = unigram->prepend == PREPEND_ALWAYS || (unigram->prepend == PREPEND_FIRST && starts_text);
    if (prepend && text.data[0] != ' ' && !span_starts_with(text, mark))
        end = stpcpy(end, SPACE_MARK);
    for (int64_t i = 0; i < text.bytes; i++) {
        if (text.data[i] == ' ')
            end = stpcpy(end, SPACE_MARK);
        else
            *end++ = text.data[i];
    }
    for (const char *word = marked; word < end;) {
        const char *next = unigram->split_on_mark ? strstr(word + 1, SPACE_MARK) : NULL;
        next = next ? next : end;
        encode_word(unigram, (Span){word, next - word}, tokens);
        word = next;
    }
}

bool unigram_encode(const Unigram *unigram, Span text, bool starts_text, Tokens *tokens, Error *error) {
    AUTO_FREE char *normal = span_copy(text);
    bool ok = normalizer_apply(&unigram->normalizer, &normal, error);
    for (Span rest = span_of(normal); ok && rest.bytes > 0;) {
        Span part = rest;
        if (unigram->split_on_whitespace)
            part = unicode_first_word(unicode_strip_start(rest));
        encode_marked(unigram, part, starts_text && part.data == normal, tokens);
        rest = span_after(rest, part.data - rest.data + part.bytes);
    }
    return ok;
}
