// Byte-pair encoding of single words, over GPT-2's alphabet of one printable character for each byte.
#pragma once

#include "text/tokens.h"

typedef struct Bpe Bpe;

// `end_of_word` is joined to each word's last byte; it may be empty, and must outlive the Bpe.
Bpe *bpe_create(const char *end_of_word);
void bpe_free(Bpe *bpe); // accepts NULL

bool bpe_read_vocabulary(Bpe *bpe, const JsonFile *vocabulary, Error *error);
// From merges.txt, ignoring those past `limit`; or from the list in a tokenizer.json.
bool bpe_load_merges(Bpe *bpe, const char *path, int64_t limit, Error *error);
bool bpe_read_merges(Bpe *bpe, const JsonFile *file, const json_t *merges, Error *error);

// Whether the bytes and the merges make exactly the vocabulary's tokens, apart from `added_count` others.
bool bpe_is_complete(const Bpe *bpe, int64_t added_count);

int32_t bpe_find(const Bpe *bpe, Span token); // negative if absent

// Takes O(n log n) time for a word of n > 0 bytes.
void bpe_encode_word(const Bpe *bpe, Span word, int32_t unknown_id, Tokens *tokens);
