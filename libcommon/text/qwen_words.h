// How Qwen's byte-level tokenizer normalises the text between added tokens and splits it into words.
#pragma once

#include "text/bpe.h"

typedef struct QwenWords QwenWords;

// Fails for a tokenizer.json that describes other steps than these.
bool qwen_words_check_steps(const JsonFile *file, Error *error);

// `*words` is to be freed even after a failure.
bool qwen_words_create(QwenWords **words, Error *error);
void qwen_words_free(QwenWords *words); // accepts NULL

// `bpe` is complete, so no token is unknown.
bool qwen_words_encode(const QwenWords *words, const Bpe *bpe, Span text, Tokens *tokens, Error *error);
