#include "kernels/cuda/kronecker_layout.h"

#include "base/memory.h"

// The first is below the 65,535 blocks of a grid's third axis. The second stays in a large card's L2 cache.
enum { MOST_AT_ONCE = 32768, PARTIAL_SUMS_BYTES = 16 << 20 };

KroneckerLayout kronecker_layout(const OpCall *call) {
    KroneckerLayout layout = {.batch = kronecker_batch(call)};
    int64_t count = layout.batch.count, most = MOST_AT_ONCE;
    int64_t partial_bytes =
        call->kind == OP_KRONECKER_GRADIENT && count > 1 ? operand_bytes(call->out[0]) : 0;
    if (partial_bytes)
        most = max_i64(1, min_i64(most, PARTIAL_SUMS_BYTES / partial_bytes));
    int64_t batches = divide_up(count, most);
    layout.at_once = divide_up(count, batches);
    layout.launches = batches + (partial_bytes > 0);
    layout.bytes = layout.at_once * partial_bytes;
    return layout;
}
