// The launches around cuDNN's attention when it has a padding mask.
#include "kernels/cuda/pack.cuh"

extern "C" {
#include "kernels/cuda/attention.h"
#include "kernels/cuda/workspace.h"
}

// cuDNN wants both dense and aligned. Every query is computed.
static __global__ void stage_counts_kernel(int32_t *queries, int32_t *keys, Matrix key_counts,
                                           int64_t tokens) {
    int64_t sample = thread_number();
    if (sample >= key_counts.rows)
        return;
    queries[sample] = (int32_t)tokens;
    keys[sample] = (int32_t)visible_keys(key_counts, sample, tokens);
}

bool gpu_stage_counts(Gpu *gpu, const OpCall *call, int64_t first, Error *error) {
    FusedAttentionLayout layout = fused_attention_layout(&gpu->device.info, call);
    char *workspace = (char *)call->workspace;
    return launch_threads(
        gpu, layout.samples, error, stage_counts_kernel, (int32_t *)(workspace + layout.query_counts),
        (int32_t *)(workspace + layout.key_counts),
        matrix_part(attention_key_counts(call), first, layout.samples, 0, 1), attention_tokens(call));
}

// A block takes one row.
static __global__ void clear_masked_keys_kernel(Matrix dk, Matrix dv, Matrix key_counts, int64_t tokens) {
    int64_t row = blockIdx.x, batch = key_counts.rows;
    if (row / batch < visible_keys(key_counts, row % batch, tokens))
        return;
    EACH_PACK_OF_ROW(col, dk.cols) {
        store(dk, row, col, pack_of(0));
        store(dv, row, col, pack_of(0));
    }
}

bool gpu_clear_masked_keys(Gpu *gpu, const OpCall *call, Error *error) {
    const Matrix *out = call->out;
    return launch_rows(gpu, out[OUT_DK], error, clear_masked_keys_kernel, out[OUT_DK], out[OUT_DV],
                       attention_key_counts(call), attention_tokens(call));
}
