// The GPU's workspaces at sizes that no simulated run reaches.
#include "base/memory.h"
#include "kernels/cuda/totals.h"
#include "kernels/cuda/workspace.h"

#include "tests/unit/support.h"

static const DeviceInfo card = {DEVICE_CUDA, .compute_capability = 90, .has_bf16 = true};

static OpCall attention_call(OpKind kind, DType type, int64_t tokens, int64_t batch, int64_t heads,
                             int64_t size) {
    Matrix m = {NULL, type, tokens * batch, heads * size, heads * size};
    return (OpCall){kind, .params.attention = {batch, heads}, .in = {m, m, m}};
}

static OpCall masked_and_grouped(OpCall call, int64_t key_heads) {
    call.in[IN_K].cols = call.in[IN_V].cols = call.in[IN_Q].cols / call.params.attention.heads * key_heads;
    call.in[call.kind == OP_ATTENTION ? IN_KEY_COUNTS : IN_BACKWARD_KEY_COUNTS] =
        (Matrix){NULL, DTYPE_I32, call.params.attention.batch, 1, 1};
    return call;
}

// The regions come in order, so each must start where the last one has ended.
static void claim(int64_t *end, int64_t offset, int64_t bytes) {
    assert_true(offset >= *end && offset % 256 == 0);
    *end = offset + bytes;
}

static void check_attention(const OpCall *call) {
    const Matrix *q = &call->in[0];
    AttentionLayout l = attention_layout(&card, call);
    assert_in_range(l.queries, 1, l.tokens);
    assert_in_range(l.heads * l.head_size, 1, call->in[IN_K].cols);
    assert_in_range(l.keys, l.tokens, l.tokens + 7);
    assert_int_equal(l.keys * 2 % 16, 0);

    bool narrow = q->type == DTYPE_BF16;
    int64_t scores = l.heads * l.queries * l.keys, end = 0;
    if (l.keys > l.tokens) {
        claim(&end, l.padded_k, l.keys * call->in[IN_K].cols * dtype_bytes(q->type));
        claim(&end, l.padded_v, l.keys * call->in[IN_V].cols * dtype_bytes(q->type));
    }
    claim(&end, l.scores, scores * 4);
    if (narrow)
        claim(&end, l.probabilities, scores * 2);
    if (call->kind == OP_ATTENTION_BACKWARD) {
        claim(&end, l.d_probabilities, scores * 4);
        if (narrow)
            claim(&end, l.d_scores, scores * 2);
        claim(&end, l.dk_sum, l.keys * l.heads * l.head_size * 4);
        claim(&end, l.dv_sum, l.keys * l.heads * l.head_size * 4);
    }
    assert_in_range(l.bytes, end, end + 255);
    assert_true(l.bytes <= cuda_workspace_bytes(&card, call));
}

static void check_fused_attention(const OpCall *call) {
    if (call->kind != OP_ATTENTION_BACKWARD || attention_engine(&card, call) != ATTENTION_CUDNN)
        return;
    const Matrix *q = &call->in[0];
    int64_t batch = call->params.attention.batch, heads = call->params.attention.heads, end = 0;
    FusedAttentionLayout l = fused_attention_layout(&card, call);
    assert_int_equal(batch % l.samples, 0);
    int64_t rows = q->rows / batch * l.samples;
    claim(&end, l.row_sums, q->rows * heads * 4);
    claim(&end, l.dq_sum, rows * q->cols * 4);
    if (l.copies_log_sum_exp)
        claim(&end, l.log_sum_exp, rows * heads * 4);
    if (attention_key_counts(call).rows) {
        claim(&end, l.query_counts, l.samples * 4);
        claim(&end, l.key_counts, l.samples * 4);
    }
    claim(&end, l.library, rows * q->cols * (attention_group_size(call) > 1 ? 8 : 4));
    assert_true(end <= cuda_workspace_bytes(&card, call));
}

static void attention_regions_are_disjoint_at_any_size(void **state) {
    (void)state;
    static const int64_t shapes[][2] = {{1, 512}, {2, 6}, {12, 64}, {24, 128}, {64, 64}}; // heads, size
    for (int64_t tokens = 1; tokens < 1000000; tokens += tokens / 7 + 1) {
        for (int s = 0; s < COUNT_OF(shapes); s++) {
            for (int variant = 0; variant < 8; variant++) {
                OpCall call = attention_call(variant & 1 ? OP_ATTENTION_BACKWARD : OP_ATTENTION,
                                             variant & 2 ? DTYPE_BF16 : DTYPE_F32, tokens, 3, shapes[s][0],
                                             shapes[s][1]);
                if (variant & 4)
                    call = masked_and_grouped(call, divide_up(shapes[s][0], 4));
                check_attention(&call);
                check_fused_attention(&call);
            }
        }
    }
}

static void portable_attention_takes_at_most_256_mib(void **state) {
    (void)state;
    const OpCall calls[] = {
        attention_call(OP_ATTENTION_BACKWARD, DTYPE_F32, 4608, 8, 24, 128),  // FLUX.1 at 1024 px
        attention_call(OP_ATTENTION_BACKWARD, DTYPE_F32, 16896, 1, 24, 128), // at 2048 px
        attention_call(OP_ATTENTION, DTYPE_F32, 65536, 1, 1, 512),           // its VAE at 2048 px
    };
    for (int i = 0; i < COUNT_OF(calls); i++)
        assert_in_range(cuda_workspace_bytes(&card, &calls[i]), 64 * MIB, 256 * MIB);
}

static void fused_attention_takes_little_at_any_batch_size(void **state) {
    (void)state;
    const DeviceInfo turing = {DEVICE_CUDA, .compute_capability = 75};
    for (int64_t batch = 1; batch <= 30; batch++) {
        for (int64_t tokens = 1536; tokens <= 4608; tokens += 3072) { // FLUX.1 at 512 and 1024 px
            OpCall forward = attention_call(OP_ATTENTION, DTYPE_F16, tokens, batch, 24, 128);
            OpCall backward = attention_call(OP_ATTENTION_BACKWARD, DTYPE_F16, tokens, batch, 24, 128);
            assert_int_equal(attention_engine(&card, &backward), ATTENTION_CUDNN);
            assert_int_equal(attention_engine(&turing, &backward), ATTENTION_OWN);
            assert_in_range(cuda_workspace_bytes(&card, &forward), 0, 32 * MIB);
            assert_in_range(cuda_workspace_bytes(&card, &backward), 0, 128 * MIB);
            assert_in_range(cuda_workspace_bytes(&turing, &backward), 0, 40 * MIB);
        }
    }
}

static void offsets_past_32_bits_are_kept_from_cudnn(void **state) {
    (void)state;
    OpCall call = attention_call(OP_ATTENTION, DTYPE_BF16, 4608, 30, 24, 128);
    call.in[0].stride *= 7;
    assert_int_equal(attention_engine(&card, &call), ATTENTION_OWN);
}

static void a_real_convolution_unfolds_at_most_128_mib(void **state) {
    (void)state;
    for (int64_t channels = 128; channels <= 512; channels *= 2) {
        OpCall call = {OP_CONV, .in = {[1] = {NULL, DTYPE_F32, 128, 9 * channels, 9 * channels}},
                       .out = {{NULL, DTYPE_F32, (int64_t)2048 * 2048, 128, 128}}};
        int64_t bytes = cuda_workspace_bytes(&card, &call);
        assert_in_range(bytes, 64 * MIB, 128 * MIB);
        assert_true(conv_chunk_pixels(&call) * 9 * channels * 4 <= bytes);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(attention_regions_are_disjoint_at_any_size),
                                       cmocka_unit_test(portable_attention_takes_at_most_256_mib),
                                       cmocka_unit_test(fused_attention_takes_little_at_any_batch_size),
                                       cmocka_unit_test(offsets_past_32_bits_are_kept_from_cudnn),
                                       cmocka_unit_test(a_real_convolution_unfolds_at_most_128_mib)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
