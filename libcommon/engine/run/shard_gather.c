#include "engine/run/shard_gather.h"

#include "base/memory.h"
#include "ranks/ranks.h"

// Leaves the piece in every rank's exchange buffer, once the copy stream has run.
static bool broadcast_piece(Storage *s, StateRange piece, Error *error) {
    Device *device = s->device;
    int owner = storage_tensor(s, piece)->owner;
    return (owner != device->info.rank || storage_stage_state(s, piece, error)) &&
           device->api->collective(
               device, STREAM_COPY,
               &(Collective){COLLECTIVE_BROADCAST, s->exchange, piece.type, piece.count, owner}, error);
}

bool shard_gather_read(Storage *s, StateRange range, void *data, DType type, Error *error) {
    if (rank_keeps(s->device->info.rank, storage_tensor(s, range)))
        return storage_read_state(s, range, data, type, error);
    int64_t capacity = STORAGE_EXCHANGE_BYTES / dtype_bytes(range.type);
    for (int64_t done = 0; done < range.count; done += capacity) {
        StateRange piece = {range.state, range.type, range.first + done,
                            min_i64(capacity, range.count - done)};
        if (!ranks_broadcast(&piece, sizeof piece, error) || !broadcast_piece(s, piece, error) ||
            !transfer_download(s->transfer, STREAM_COPY, (char *)data + done * dtype_bytes(type), type,
                               s->exchange, piece.type, piece.count, error) ||
            !transfer_finish(s->transfer, STREAM_COPY, error))
            return false;
    }
    return true;
}

// Rank 0 broadcasts each piece that it wants, and here an empty one, which ends the loop on every rank.
bool shard_gather_serve(Storage *s, Error *error) {
    for (;;) {
        StateRange piece = {0};
        if (!ranks_broadcast(&piece, sizeof piece, error))
            return false;
        if (!piece.count)
            return true;
        if (!broadcast_piece(s, piece, error) || !s->device->api->synchronize(s->device, error))
            return false;
    }
}
