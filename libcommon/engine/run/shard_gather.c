#include "engine/run/shard_gather.h"

#include "base/memory.h"
#include "ranks/ranks.h"

// Leaves the chunk in every rank's exchange buffer, once the copy stream has run.
static bool broadcast_chunk(Storage *s, StateRange chunk, Error *error) {
    int owner = storage_tensor(s, chunk)->owner;
    if (owner == s->device->info.rank) {
        Array exchange = {s->exchange, chunk.type, chunk.count};
        AUTO_FREE char *data = NEW(char, array_bytes(exchange));
        if (!storage_read_state(s, chunk, data, chunk.type, error) ||
            !transfer_upload(&s->transfer, STREAM_COPY, array_source(&(Array){data, chunk.type, chunk.count}),
                             exchange, error))
            return false;
    }
    return s->device->api->collective(
        s->device, STREAM_COPY,
        &(Collective){COLLECTIVE_BROADCAST, s->exchange, chunk.type, chunk.count, owner}, error);
}

bool shard_gather_read(Storage *s, StateRange range, void *data, DType type, Error *error) {
    if (rank_keeps(s->device->info.rank, storage_tensor(s, range)))
        return storage_read_state(s, range, data, type, error);
    int64_t capacity = STORAGE_EXCHANGE_BYTES / dtype_bytes(range.type);
    for (int64_t done = 0; done < range.count; done += capacity) {
        StateRange chunk = {range.state, range.type, range.first + done,
                            min_i64(capacity, range.count - done)};
        if (!ranks_broadcast(&chunk, sizeof chunk, error) || !broadcast_chunk(s, chunk, error) ||
            !transfer_download(&s->transfer, STREAM_COPY, (Array){s->exchange, chunk.type, chunk.count},
                               (char *)data + done * dtype_bytes(type), type, error))
            return false;
    }
    return true;
}

// Rank 0 broadcasts the range of each chunk that it wants. When it makes this call it broadcasts an empty
// one, which ends the loop on every rank.
bool shard_gather_serve(Storage *s, Error *error) {
    for (;;) {
        StateRange chunk = {0};
        if (!ranks_broadcast(&chunk, sizeof chunk, error))
            return false;
        if (!chunk.count)
            return true;
        if (!broadcast_chunk(s, chunk, error) || !s->device->api->synchronize(s->device, error))
            return false;
    }
}
