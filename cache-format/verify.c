#include "cache-format/verify.h"

#include "base/memory.h"
#include "base/progress.h"

#include <inttypes.h>

bool cache_verify(Cache *cache, const SampleList *list, int64_t sample_count,
                  void (*on_damage)(const KeyInUse *key), Verification *result, Error *error) {
    *result = (Verification){0};
    int64_t count;
    AUTO_FREE KeyInUse *keys = cache_keys_in_use(cache, list, sample_count, &count);
    Progress progress = progress_start("verifying", "records", 0, count);
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i++) {
        RecordState state = RECORD_ABSENT;
        ok = cache_examine(cache, keys[i].table, keys[i].key, &state, error);
        result->sound += state == RECORD_SOUND;
        result->missing += state == RECORD_ABSENT;
        result->damaged += state == RECORD_DAMAGED;
        result->damaged_in[keys[i].table] += state == RECORD_DAMAGED;
        if (state == RECORD_DAMAGED && on_damage)
            on_damage(&keys[i]);
        progress_update(&progress, i + 1, NULL);
    }
    progress_finish(&progress);
    return ok;
}

bool cache_refuse_damage(const Cache *cache, const Verification *result, Error *error) {
    if (result->damaged == 0)
        return true;
    AUTO_FREE char *commands = NULL;
    for (CacheTable table = 0; table < CACHE_TABLE_COUNT; table++) {
        if (result->damaged_in[table] == 0)
            continue;
        AUTO_FREE char *command = cache_mending_command(cache, table);
        string_join(&commands, " and ", command);
    }
    return fail(error, "cache %s has %" PRId64 " damaged record%s; run %s", cache_folder(cache),
                result->damaged, result->damaged == 1 ? "" : "s", commands);
}
