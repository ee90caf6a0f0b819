// The exchanges of ranks.h that wait for all ranks.
#include "ranks/ranks.h"

#include "base/memory.h"

bool ranks_gather(const void *own, int64_t bytes, void *all, Error *error) {
    memcpy((char *)all + ranks_place()->rank * bytes, own, (size_t)bytes);
    return ranks_wait(ranks_post((Exchange){EXCHANGE_GATHER, all, DTYPE_U8, bytes, 0}), error);
}

bool ranks_meet(Error *error) {
    return ranks_least(&(int64_t){0}, 1, error);
}

bool ranks_broadcast(void *data, int64_t bytes, Error *error) {
    return ranks_wait(ranks_post((Exchange){EXCHANGE_BROADCAST, data, DTYPE_U8, bytes, 0}), error);
}

bool ranks_broadcast_text(char **text, Error *error) {
    int64_t bytes = ranks_is_first() && *text ? (int64_t)strlen(*text) + 1 : 0;
    if (!ranks_broadcast(&bytes, sizeof bytes, error))
        return false;
    if (!ranks_is_first())
        *text = bytes ? NEW(char, bytes) : NULL;
    return ranks_broadcast(*text, bytes, error);
}

bool ranks_least(int64_t *values, int count, Error *error) {
    int64_t total = (int64_t)count * ranks_place()->count, *all = NEW(int64_t, total);
    bool ok = ranks_gather(values, count * (int64_t)sizeof *values, all, error);
    for (int64_t i = 0; ok && i < total; i++)
        values[i % count] = min_i64(values[i % count], all[i]);
    free(all);
    return ok;
}

bool ranks_sum(double *values, int count, Error *error) {
    int64_t total = (int64_t)count * ranks_place()->count;
    AUTO_FREE double *all = NEW(double, total);
    bool ok = ranks_gather(values, count * (int64_t)sizeof *values, all, error);
    for (int64_t i = 0; ok && i < total; i++)
        values[i % count] = (i < count ? 0 : values[i % count]) + all[i];
    return ok;
}

bool ranks_find_different(const void *own, int64_t bytes, int *rank, Error *error) {
    AUTO_FREE char *all = NEW(char, ranks_place()->count *bytes);
    bool ok = ranks_gather(own, bytes, all, error);
    *rank = 0;
    for (int other = 1; ok && !*rank && other < ranks_place()->count; other++)
        if (memcmp(all, all + other * bytes, (size_t)bytes) != 0)
            *rank = other;
    return ok;
}
