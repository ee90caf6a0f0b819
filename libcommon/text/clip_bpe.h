// CLIP's cleaning, word splitting and byte-pair encoding, for text between added tokens.
#pragma once

#include "text/tokens.h"

typedef struct ClipBpe ClipBpe;

// `*bpe` is to be closed even after a failure.
bool clip_bpe_open(const char *vocab_path, const char *merges_path, ClipBpe **bpe, Error *error);
bool clip_bpe_read(const JsonFile *file, ClipBpe **bpe, Error *error); // from a tokenizer.json
void clip_bpe_close(ClipBpe *bpe);                                     // accepts NULL

int32_t clip_bpe_find(const ClipBpe *bpe, const char *token); // negative if absent

bool clip_bpe_encode(const ClipBpe *bpe, Span text, int32_t unknown_id, Tokens *tokens, Error *error);
