// How CLIP cleans the text between added tokens and splits it into words.
#pragma once

#include "text/bpe.h"

typedef struct ClipWords ClipWords;

// `*words` is to be freed even after a failure.
bool clip_words_create(ClipWords **words, Error *error);
void clip_words_free(ClipWords *words); // accepts NULL

bool clip_words_encode(const ClipWords *words, const Bpe *bpe, Span text, int32_t unknown_id, Tokens *tokens,
                       Error *error);
