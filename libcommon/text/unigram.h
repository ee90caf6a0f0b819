// T5's normalising, word splitting and Unigram model, for text between added tokens.
#pragma once

#include "text/tokens.h"

typedef struct Unigram Unigram;

// `file` is a tokenizer.json. `*unigram` is to be closed even after a failure.
bool unigram_open(const JsonFile *file, Unigram **unigram, Error *error);
void unigram_close(Unigram *unigram); // accepts NULL

int32_t unigram_find(const Unigram *unigram, const char *text); // negative if absent

// `starts_text` is false after an added token.
bool unigram_encode(const Unigram *unigram, Span text, bool starts_text, Tokens *tokens, Error *error);
