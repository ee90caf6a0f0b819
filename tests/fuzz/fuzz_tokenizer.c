// Tokenizer files, the charsmap among them, and the texts that they split.
#include "base/files.h"
#include "base/memory.h"
#include "text/tokenizer.h"

#include "tests/fuzz/support.h"

static void encode(Tokenizer *tokenizer, const char *text) {
    Error error = {0};
    int32_t ids[16];
    int64_t needed;
    if (fuzz_check(tokenizer_encode(tokenizer, text, ids, COUNT_OF(ids), &needed, &error), &error))
        for (int i = 0; i < COUNT_OF(ids); i++)
            fuzz_require(ids[i] >= 0, "no id is negative");
    tokenizer_close(tokenizer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_unpack(data, size,
                (const char *[]){"text", "vocab.json", "merges.txt", "tokenizer.json",
                                 "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                                 NULL});
    Error error = {0};
    char *text;
    if (!file_read("text", MIB, &text, NULL, &error))
        return 0;
    Tokenizer *tokenizer;
    if (fuzz_check(tokenizer_open_clip("vocab.json", "merges.txt", &tokenizer, &error), &error))
        encode(tokenizer, text);
    if (fuzz_check(tokenizer_open_clip("tokenizer.json", NULL, &tokenizer, &error), &error))
        encode(tokenizer, text);
    if (fuzz_check(tokenizer_open_byte_level("vocab.json", "merges.txt", &tokenizer, &error), &error))
        encode(tokenizer, text);
    if (fuzz_check(tokenizer_open_byte_level("tokenizer.json", NULL, &tokenizer, &error), &error))
        encode(tokenizer, text);
    if (fuzz_check(tokenizer_open_t5("tokenizer.json", &tokenizer, &error), &error))
        encode(tokenizer, text);
    free(text);
    return 0;
}
