#include "flow/text_lengths.h"

#include "base/memory.h"
#include "cache-format/keys.h"
#include "flow/cache_family.h"

TextLengths text_lengths_of(Cache *cache, const TransformerConfig *config, int64_t max_sequence_length) {
    // A limit above this is only a guard, and a plan for it would describe no real run.
    enum { LONGEST_LIKELY_TEXT = 1024 };
    if (!cache || !cache_has_texts_for(cache, config->family))
        return (TextLengths){.most = max_sequence_length ? config->fixed_text_tokens + max_sequence_length
                                                         : min_i64(config->text_tokens, LONGEST_LIKELY_TEXT)};
    return (TextLengths){cache_setting_integer(cache, CACHE_TEXT_TOKENS),
                         config->architecture->least_text_rows ? cache : NULL,
                         transformer_text_sequence(config)->name};
}

bool text_lengths_read(const TextLengths *source, const char *const *texts, int64_t count, int64_t *lengths,
                       Error *error) {
    if (source->cache) {
        AUTO_FREE Hash *keys = NEW(Hash, count);
        for (int64_t i = 0; i < count; i++)
            keys[i] = texts[i] ? cache_text_key(source->cache, texts[i]) : (Hash){0};
        if (!cache_count_rows(source->cache, CACHE_TEXTS, keys, count, source->tensor, lengths, error))
            return false;
    }
    // A record with more rows than the cache allows is refused when it is read, for its shape.
    for (int64_t i = 0; i < count; i++)
        lengths[i] = source->cache && lengths[i] ? min_i64(lengths[i], source->most) : source->most;
    return true;
}
