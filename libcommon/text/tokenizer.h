// CLIP's, T5's and Qwen3's tokenizers, driven by a model's own files. The ids equal those of transformers 4's
// CLIPTokenizer (without ftfy), T5TokenizerFast and Qwen2TokenizerFast, padded and truncated to a fixed
// length.
//
//     Tokenizer *tokenizer;
//     tokenizer_open_t5("tokenizer_2/tokenizer.json", &tokenizer, error);
//     tokenizer_encode(tokenizer, "a photo of a cat", ids, 512, &needed, error);
//     tokenizer_close(tokenizer);
//
// tokenizer_config.json and special_tokens_map.json are read if they lie beside the named files. An open
// tokenizer may be used by several threads.
#pragma once

#include "base/error.h"
#include "base/hash.h"

#include <stdint.h>

enum { TOKENIZER_MAX_TEXT_BYTES = 1 << 20 };

typedef struct Tokenizer Tokenizer;

// `path` is vocab.json; or, with a NULL `merges_path`, tokenizer.json. The ids are the same.
bool tokenizer_open_clip(const char *path, const char *merges_path, Tokenizer **tokenizer, Error *error);
// Qwen3's, from the same two forms. It has no start or end token.
bool tokenizer_open_byte_level(const char *path, const char *merges_path, Tokenizer **tokenizer,
                               Error *error);
bool tokenizer_open_t5(const char *path, Tokenizer **tokenizer, Error *error);
void tokenizer_close(Tokenizer *tokenizer); // accepts NULL

// Makes a CLIP tokenizer CLIP-G's, which pads with "!" and takes that for one token wherever it stands.
void tokenizer_pad_as_clip_g(Tokenizer *tokenizer);

// Whether the text is an added token, which gives one id wherever it stands.
bool tokenizer_keeps_whole(const Tokenizer *tokenizer, const char *text);

// The length that its config pads to, or `limit` if that is less or the config gives none.
int64_t tokenizer_length(const Tokenizer *tokenizer, int64_t limit);

// Adds what the two optional files change: the special and the added tokens.
void tokenizer_hash_settings(const Tokenizer *tokenizer, Hasher *hasher);

// Fills `ids` with any start token, the text's first tokens, any end token and padding. `length` is at
// least 2. `needed`, if not NULL, gets the length that would hold the whole text. Fails for text that is too
// long or not UTF-8.
bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, int32_t *ids, int64_t length,
                      int64_t *needed, Error *error);
