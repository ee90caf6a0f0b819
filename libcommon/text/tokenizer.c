#include "text/tokenizer.h"

#include "base/files.h"
#include "base/memory.h"
#include "text/clip_words.h"
#include "text/qwen_words.h"
#include "text/unicode.h"
#include "text/unigram.h"

#include <assert.h>
#include <malloc.h>

#define CONFIG_FILE "tokenizer_config.json"
#define CLIP_END_OF_WORD "</w>"

enum { MAX_ADDED_TOKENS = 10000, CLIP_MERGES = 49152 - 256 - 2 };

typedef enum { KIND_CLIP, KIND_T5, KIND_BYTE_LEVEL, KIND_UNKNOWN } Kind;

static const char *const kind_names[] = {"CLIP's tokenizer", "T5's tokenizer",
                                         "a language model's byte-level tokenizer"};

// Text that stands for one id wherever it occurs, and may swallow the white space beside it.
typedef struct {
    char *text;
    int32_t id;
    bool strip_before, strip_after;
} AddedToken;

struct Tokenizer {
    Unigram *unigram; // one of these three
    ClipWords *clip_words;
    QwenWords *qwen_words;
    Bpe *bpe; // with either of the last two
    AddedToken *added;
    int64_t added_count;
    int32_t start_id, end_id, pad_id, unknown_id;
    int64_t length; // or 0
};

// While a tokenizer is opened. A file that is absent is an empty object.
typedef struct {
    Tokenizer *tokenizer;
    const char *path; // the other files lie beside it
    JsonFile whole, config, special_tokens, added_tokens;
} Opening;

// For no limit, transformers writes a model_max_length that is too large for any integer type.
static bool load_with_reals(const char *path, JsonFile *file, Error *error) {
    AUTO_FREE char *text = NULL;
    int64_t bytes;
    if (!file_read(path, JSON_ROOM_SMALL * MIB, &text, &bytes, error))
        return false;
    json_auto_t *root =
        json_parse_bounded(text, bytes, JSON_DECODE_INT_AS_REAL, JSON_ROOM_SMALL, &(json_error_t){0});
    if (!json_is_object(root))
        return json_file_parse(path, text, bytes, file, error); // for its message
    *file = (JsonFile){json_incref(root), string_copy(path)};
    return true;
}

static bool load_side_file(const char *neighbour, const char *name, JsonFile *file, Error *error) {
    AUTO_FREE char *directory = path_directory(neighbour), *path = path_join(directory, name);
    return !path_exists(path)           ? json_file_parse(path, "{}", 2, file, error)
           : !strcmp(name, CONFIG_FILE) ? load_with_reals(path, file, error)
                                        : json_file_load(path, file, error);
}

static AddedToken *find_added(const Tokenizer *tokenizer, const char *text) {
    for (int64_t i = 0; i < tokenizer->added_count; i++)
        if (strcmp(tokenizer->added[i].text, text) == 0)
            return &tokenizer->added[i];
    return NULL;
}

static AddedToken *find_or_add(Tokenizer *tokenizer, const char *text, int32_t id) {
    AddedToken *token = find_added(tokenizer, text);
    if (token)
        return token;
    APPEND(tokenizer->added, tokenizer->added_count, (AddedToken){.text = string_copy(text), .id = id});
    return &tokenizer->added[tokenizer->added_count - 1];
}

static int64_t id_of(const json_t *value) {
    return json_is_integer(value) ? json_integer_value(value) : NO_TOKEN;
}

static bool add_token_from_json(Tokenizer *tokenizer, const JsonFile *file, const json_t *entry, int64_t id,
                                Error *error) {
    const char *text = json_get_string(entry, "content");
    if (!text || !*text || id < 0 || id > TOKEN_ID_LIMIT)
        return fail_malformed(error, file, "an added token");
    if (tokenizer->added_count >= MAX_ADDED_TOKENS)
        return fail(error, "%s has over the limit of %d added tokens; check that it is the right file",
                    file->path, MAX_ADDED_TOKENS);
    if (json_is_true(json_object_get(entry, "single_word")))
        return fail_unsupported(error, file, "\"single_word\" on the token", text);
    AddedToken *token = find_or_add(tokenizer, text, (int32_t)id);
    token->strip_before = json_is_true(json_object_get(entry, "lstrip"));
    token->strip_after = json_is_true(json_object_get(entry, "rstrip"));
    return true;
}

static bool load_config(Opening *opening, Error *error) {
    JsonFile *config = &opening->config;
    if (!load_side_file(opening->path, CONFIG_FILE, config, error) ||
        !load_side_file(opening->path, "special_tokens_map.json", &opening->special_tokens, error))
        return false;

    // A tokenizer with no limit has 1e30 here.
    double length = json_get_number(config->root, "model_max_length");
    opening->tokenizer->length = length >= 2 && length < INT32_MAX ? (int64_t)length : 0;

    static const char *const sides[] = {"padding_side", "truncation_side"};
    for (int i = 0; i < COUNT_OF(sides); i++) {
        const char *side = json_get_string(config->root, sides[i]);
        if (side && strcmp(side, "right") != 0)
            return fail_unsupported(error, config, sides[i], side);
    }

    if (json_is_true(json_object_get(config->root, "split_special_tokens")))
        return fail_unsupported(error, config, "the setting", "split_special_tokens");

    const char *id;
    json_t *entry;
    json_object_foreach(json_object_get(config->root, "added_tokens_decoder"), id, entry) {
        if (!add_token_from_json(opening->tokenizer, config, entry, strtoll(id, NULL, 10), error))
            return false;
    }
    return true;
}

// `role` is a key such as "pad_token". Its value is the token itself, or an object that holds it.
static const char *special_token_text(const JsonFile *file, const char *role) {
    const json_t *entry = json_object_get(file->root, role);
    return json_string_value(json_is_object(entry) ? json_object_get(entry, "content") : entry);
}

// Makes a token of the vocabulary an added one. Returns its id, which is negative if there is no such token.
static int32_t keep_whole(Tokenizer *tokenizer, const char *text) {
    const AddedToken *added = find_added(tokenizer, text);
    if (added)
        return added->id;
    int32_t id =
        tokenizer->bpe ? bpe_find(tokenizer->bpe, span_of(text)) : unigram_find(tokenizer->unigram, text);
    return id < 0 ? id : find_or_add(tokenizer, text, id)->id;
}

// As in transformers, special_tokens_map.json overrides only a config that lists no added tokens.
static bool resolve_special_token(const Opening *opening, const char *role, const char *usual, int32_t *id,
                                  Error *error) {
    bool listed = json_object_get(opening->config.root, "added_tokens_decoder");
    const char *text = listed ? NULL : special_token_text(&opening->special_tokens, role);
    text = text ? text : special_token_text(&opening->config, role);
    text = text && *text ? text : usual;
    *id = keep_whole(opening->tokenizer, text);
    return *id >= 0 || fail(error, "%s lacks the %s \"%.100s\"; download the tokenizer's files again",
                            opening->path, role, text);
}

static bool finish_opening(Opening *opening, bool ok, Tokenizer **tokenizer) {
    json_file_close(&opening->whole);
    json_file_close(&opening->config);
    json_file_close(&opening->special_tokens);
    json_file_close(&opening->added_tokens);
    malloc_trim(0); // glibc would keep the parsed files' many small blocks
    if (!ok)
        tokenizer_close(opening->tokenizer);
    *tokenizer = ok ? opening->tokenizer : NULL;
    return ok;
}

static bool load_added_tokens(const Opening *opening, Error *error) {
    size_t i;
    json_t *entry;
    json_array_foreach(json_object_get(opening->whole.root, "added_tokens"), i, entry) {
        if (!add_token_from_json(opening->tokenizer, &opening->whole, entry,
                                 id_of(json_object_get(entry, "id")), error))
            return false;
    }
    return true;
}

// Beside vocab.json, the two files in which other versions of transformers list the tokens that were added.
static bool load_tokens_beside(Opening *opening, Error *error) {
    if (json_object_get(opening->config.root, "added_tokens_decoder"))
        return true;
    if (!load_side_file(opening->path, "tokenizer.json", &opening->whole, error) ||
        !load_added_tokens(opening, error) ||
        !load_side_file(opening->path, "added_tokens.json", &opening->added_tokens, error))
        return false;
    const char *text;
    json_t *id;
    json_object_foreach(opening->added_tokens.root, text, id) {
        json_auto_t *entry = json_pack("{s:s}", "content", text);
        if (!find_added(opening->tokenizer, text) &&
            !add_token_from_json(opening->tokenizer, &opening->added_tokens, entry, id_of(id), error))
            return false;
    }
    return true;
}

// Only CLIP marks the ends of words. In the byte alphabet, U+0120 stands for a space.
static Kind vocabulary_kind(json_t *vocabulary) {
    const char *token;
    json_t *id;
    json_object_foreach(vocabulary, token, id) {
        if (strstr(token, CLIP_END_OF_WORD))
            return KIND_CLIP;
    }
    return json_is_array(vocabulary)               ? KIND_T5
           : json_object_get(vocabulary, "\u0120") ? KIND_BYTE_LEVEL
                                                   : KIND_UNKNOWN;
}

static bool check_kind(const char *path, json_t *vocabulary, Kind wanted, Error *error) {
    Kind kind = vocabulary_kind(vocabulary);
    return kind == wanted || kind == KIND_UNKNOWN ||
           fail(error, "%s is not %s, but %s; use the model's own tokenizer", path, kind_names[wanted],
                kind_names[kind]);
}

static json_t *model_member(const JsonFile *whole, const char *key) {
    return json_object_get(json_object_get(whole->root, "model"), key);
}

static bool load_whole(Opening *opening, Kind kind, Error *error) {
    return json_file_load(opening->path, &opening->whole, error) &&
           check_kind(opening->path, model_member(&opening->whole, "vocab"), kind, error);
}

// The vocabulary and the merges; from a tokenizer.json, also its added tokens.
static bool load_bpe(Opening *opening, const char *merges_path, Kind kind, Error *error) {
    Bpe *bpe = opening->tokenizer->bpe = bpe_create(kind == KIND_CLIP ? CLIP_END_OF_WORD : "");
    if (merges_path) {
        JsonFile vocabulary;
        bool ok = json_file_load(opening->path, &vocabulary, error) &&
                  check_kind(opening->path, vocabulary.root, kind, error) &&
                  bpe_read_vocabulary(bpe, &vocabulary, error);
        json_file_close(&vocabulary);
        return ok && bpe_load_merges(bpe, merges_path, kind == KIND_CLIP ? CLIP_MERGES : INT32_MAX, error);
    }
    if (!load_whole(opening, kind, error))
        return false;
    const JsonFile *whole = &opening->whole;
    JsonFile vocabulary = {model_member(whole, "vocab"), whole->path};
    if (vocabulary_kind(vocabulary.root) != kind)
        return fail(error, "%s is not %s; use the model's own tokenizer", whole->path, kind_names[kind]);
    return bpe_read_vocabulary(bpe, &vocabulary, error) &&
           bpe_read_merges(bpe, whole, model_member(whole, "merges"), error) &&
           load_added_tokens(opening, error);
}

// As transformers' CLIPTokenizer does, it ignores the steps that a tokenizer.json describes.
bool tokenizer_open_clip(const char *path, const char *merges_path, Tokenizer **tokenizer, Error *error) {
    static const char end[] = "<|endoftext|>";
    Tokenizer *t = NEW(Tokenizer, 1);
    Opening opening = {t, .path = path};
    bool ok = load_bpe(&opening, merges_path, KIND_CLIP, error) && clip_words_create(&t->clip_words, error) &&
              load_config(&opening, error) &&
              resolve_special_token(&opening, "bos_token", "<|startoftext|>", &t->start_id, error) &&
              resolve_special_token(&opening, "eos_token", end, &t->end_id, error) &&
              resolve_special_token(&opening, "pad_token", end, &t->pad_id, error) &&
              resolve_special_token(&opening, "unk_token", end, &t->unknown_id, error) &&
              (!merges_path || load_tokens_beside(&opening, error));
    return finish_opening(&opening, ok, tokenizer);
}

void tokenizer_pad_as_clip_g(Tokenizer *tokenizer) {
    // It is the first token of the byte alphabet.
    tokenizer->pad_id = find_or_add(tokenizer, "!", 0)->id;
}

static bool check_nothing_is_added(const JsonFile *config, Error *error) {
    static const char *const settings[] = {"add_bos_token", "add_eos_token", "add_prefix_space"};
    for (int i = 0; i < COUNT_OF(settings); i++)
        if (json_is_true(json_object_get(config->root, settings[i])))
            return fail_unsupported(error, config, "the setting", settings[i]);
    return true;
}

// A merges.txt that was cut short still parses, and would give other ids.
static bool check_merges(const Opening *opening, const char *merges_path, Error *error) {
    const Tokenizer *tokenizer = opening->tokenizer;
    int64_t in_vocabulary = 0;
    for (int64_t i = 0; i < tokenizer->added_count; i++)
        in_vocabulary += bpe_find(tokenizer->bpe, span_of(tokenizer->added[i].text)) >= 0;
    return bpe_is_complete(tokenizer->bpe, in_vocabulary) ||
           fail(error, "%s: the merges do not match the vocabulary; download the tokenizer's files again",
                merges_path ? merges_path : opening->path);
}

bool tokenizer_open_byte_level(const char *path, const char *merges_path, Tokenizer **tokenizer,
                               Error *error) {
    Tokenizer *t = NEW(Tokenizer, 1);
    t->start_id = t->end_id = t->unknown_id = NO_TOKEN;
    Opening opening = {t, .path = path};
    bool ok =
        load_bpe(&opening, merges_path, KIND_BYTE_LEVEL, error) && load_config(&opening, error) &&
        (merges_path ? load_tokens_beside(&opening, error) : qwen_words_check_steps(&opening.whole, error)) &&
        check_nothing_is_added(&opening.config, error) &&
        resolve_special_token(&opening, "pad_token", "<|endoftext|>", &t->pad_id, error) &&
        check_merges(&opening, merges_path, error) && qwen_words_create(&t->qwen_words, error);
    return finish_opening(&opening, ok, tokenizer);
}

// The template is the text, then one special token; with no template, the text alone.
static bool load_end_token(Tokenizer *tokenizer, const JsonFile *file, Error *error) {
    json_t *processor = json_object_get(file->root, "post_processor");
    tokenizer->end_id = NO_TOKEN;
    if (!processor || json_is_null(processor))
        return true;
    const char *name;
    json_t *text;
    if (json_unpack(processor, "{s:[{s:o},{s:{s:s}}!]}", "single", "Sequence", &text, "SpecialToken", "id",
                    &name) != 0)
        return fail_unsupported(error, file, "this form of the post-processor", section_type(processor));
    json_int_t id;
    if (json_unpack(processor, "{s:{s:{s:[I!]}}}", "special_tokens", name, "ids", &id) != 0 || id < 0 ||
        id > TOKEN_ID_LIMIT)
        return fail_malformed(error, file, "the post-processor");
    tokenizer->end_id = (int32_t)id;
    return true;
}

bool tokenizer_open_t5(const char *path, Tokenizer **tokenizer, Error *error) {
    Tokenizer *t = NEW(Tokenizer, 1);
    t->start_id = NO_TOKEN;
    Opening opening = {t, .path = path};
    int32_t unused;
    bool ok = load_whole(&opening, KIND_T5, error) && unigram_open(&opening.whole, &t->unigram, error) &&
              load_added_tokens(&opening, error) && load_end_token(t, &opening.whole, error) &&
              load_config(&opening, error) &&
              resolve_special_token(&opening, "eos_token", "</s>", &unused, error) &&
              resolve_special_token(&opening, "pad_token", "<pad>", &t->pad_id, error) &&
              resolve_special_token(&opening, "unk_token", "<unk>", &t->unknown_id, error);
    return finish_opening(&opening, ok, tokenizer);
}

void tokenizer_close(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    clip_words_free(tokenizer->clip_words);
    qwen_words_free(tokenizer->qwen_words);
    bpe_free(tokenizer->bpe);
    unigram_close(tokenizer->unigram);
    for (int64_t i = 0; i < tokenizer->added_count; i++)
        free(tokenizer->added[i].text);
    free(tokenizer->added);
    free(tokenizer);
}

bool tokenizer_keeps_whole(const Tokenizer *tokenizer, const char *text) {
    return find_added(tokenizer, text) != NULL;
}

int64_t tokenizer_length(const Tokenizer *tokenizer, int64_t limit) {
    return tokenizer->length ? min_i64(tokenizer->length, limit) : limit;
}

void tokenizer_hash_settings(const Tokenizer *tokenizer, Hasher *hasher) {
    const int32_t roles[] = {tokenizer->start_id, tokenizer->end_id, tokenizer->pad_id,
                             tokenizer->unknown_id};
    for (int i = 0; i < COUNT_OF(roles); i++)
        hasher_add_int(hasher, roles[i]);
    for (int64_t i = 0; i < tokenizer->added_count; i++) {
        const AddedToken *token = &tokenizer->added[i];
        hasher_add_string(hasher, token->text);
        hasher_add_int(hasher, token->id);
        hasher_add_int(hasher, 2 * token->strip_before + token->strip_after);
    }
}

// The longest added token that `text` starts with, or NULL.
static const AddedToken *added_token_at(const Tokenizer *tokenizer, Span text) {
    const AddedToken *best = NULL;
    for (int64_t i = 0; i < tokenizer->added_count; i++) {
        const AddedToken *token = &tokenizer->added[i];
        if (token->text[0] == text.data[0] && span_starts_with(text, span_of(token->text)) &&
            (!best || strlen(token->text) > strlen(best->text)))
            best = token;
    }
    return best;
}

static bool encode_plain(const Tokenizer *tokenizer, Span text, bool is_first, Tokens *tokens, Error *error) {
    if (tokenizer->clip_words)
        return clip_words_encode(tokenizer->clip_words, tokenizer->bpe, text, tokenizer->unknown_id, tokens,
                                 error);
    if (tokenizer->qwen_words)
        return qwen_words_encode(tokenizer->qwen_words, tokenizer->bpe, text, tokens, error);
    return unigram_encode(tokenizer->unigram, text, is_first, tokens, error);
}

static bool encode_text(const Tokenizer *tokenizer, Span text, Tokens *tokens, Error *error) {
    for (Span rest = text; rest.bytes > 0;) {
        Span plain = {rest.data, 0};
        const AddedToken *added = NULL;
        while (plain.bytes < rest.bytes &&
               !(added = added_token_at(tokenizer, span_after(rest, plain.bytes))))
            plain.bytes++;
        rest = span_after(rest, plain.bytes + (added ? span_of(added->text).bytes : 0));
        if (added && added->strip_before)
            plain = unicode_strip_end(plain);
        if (added && added->strip_after)
            rest = unicode_strip_start(rest);

        if (!encode_plain(tokenizer, plain, plain.data == text.data, tokens, error))
            return false;
        if (added)
            tokens_add(tokens, added->id);
    }
    return true;
}

bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, int32_t *ids, int64_t length,
                      int64_t *needed, Error *error) {
    assert(length >= 2);
    Span whole = span_of(text);
    if (whole.bytes > TOKENIZER_MAX_TEXT_BYTES)
        return fail(error, "the text is longer than 1 MiB; shorten it");
    if (!unicode_is_valid(whole))
        return fail(error, "the text is not UTF-8; convert it, for example with iconv");

    int64_t end_tokens = tokenizer->end_id != NO_TOKEN;
    Tokens tokens = {ids, length - end_tokens, 0};
    if (tokenizer->start_id != NO_TOKEN)
        tokens_add(&tokens, tokenizer->start_id);
    if (!encode_text(tokenizer, whole, &tokens, error))
        return false;
    if (needed)
        *needed = tokens.count + end_tokens;
    int64_t next = min_i64(tokens.count, tokens.capacity);
    if (end_tokens)
        ids[next++] = tokenizer->end_id;
    while (next < length)
        ids[next++] = tokenizer->pad_id;
    return true;
}
