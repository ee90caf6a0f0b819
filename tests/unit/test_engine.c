// Properties of autodiff, planner and executor over seeded random graphs.
#include "base/memory.h"
#include "base/random.h"
#include "engine/run/executor.h"

#include "engine/graph/layers.h"
#include "engine/plan/placement.h"

#include "tests/unit/support.h"

#include <math.h>
#include <stdio.h>

enum { TOKENS = 5, BATCH = 2, ROWS = TOKENS * BATCH, WIDTH = 8, BLOCKS = 4, OPS_IN_A_BLOCK = 6 };
#define UNLIMITED (INT64_MAX / 2)

static Error error;
static Device *device;

typedef struct {
    uint64_t seed;
    Random random;
    WeightStore *store;
    Graph *g;
    Tensor angles, per_sample, keys, key_counts;
    Tensor values[OPS_IN_A_BLOCK + 1]; // [ROWS, WIDTH] each; the first is the block's input
    int value_count, layer_count;
    bool trains_weights;
} Model;

static Tensor any_value(Model *m) {
    return m->values[random_below(&m->random, m->value_count)];
}

static Tensor new_parameter(Model *m, int64_t rows, int64_t cols) {
    AUTO_FREE char *name = string_format("p%d", m->layer_count++);
    return graph_parameter(m->g, name, rows, cols);
}

static Tensor trained_product(Model *m, Tensor x, int64_t outputs, Tensor into, bool accumulate) {
    bool transposed = random_below(&m->random, 2);
    Tensor p = new_parameter(m, transposed ? outputs : x.cols, transposed ? x.cols : outputs);
    return graph_gemm(m->g, x, p, NO_TENSOR, (GemmParams){false, transposed, accumulate, 0.7f}, into);
}

// A frozen layer added to a trained term, or with one added to some of its columns.
static Tensor adapted_linear(Model *m, Tensor x, int64_t outputs) {
    graph_scope(m->g, "layer%d.", m->layer_count++);
    Segment whole = {"linear", outputs};
    bool has_bias = random_below(&m->random, 2);
    if (!m->trains_weights && random_below(&m->random, 2)) {
        Tensor weight = graph_joined_weight(m->g, &whole, 1, ".weight", LAYOUT_MATRIX, DTYPE_F32, x.cols);
        int first_op = graph_op_count(m->g);
        Tensor y = trained_product(m, trained_product(m, x, 2, NO_TENSOR, false), outputs, NO_TENSOR, false);
        graph_accumulate_base_linear(m->g, &(Linear){&whole, 1, has_bias, x, weight, .y = y}, first_op);
        return y;
    }
    Tensor y = graph_joined_linear(m->g, x, &whole, 1, has_bias, NO_TENSOR);
    trained_product(m, x, outputs - 2, tensor_cols(y, 1, outputs - 2), true);
    return y;
}

// A LoRA on two of three segments, with or without dropout.
static Tensor lora_linear(Model *m, Tensor x) {
    graph_scope(m->g, "layer%d.", m->layer_count++);
    Segment segments[] = {{"q", 3}, {"k", 1}, {"v", 4}};
    Linear linear = {segments, COUNT_OF(segments), random_below(&m->random, 2), .x = x};
    linear.weight =
        graph_joined_weight(m->g, segments, linear.count, ".weight", LAYOUT_MATRIX, DTYPE_F32, WIDTH);
    linear.y = graph_tensor(m->g, DTYPE_F32, ROWS, WIDTH);
    linear.lora.params = (LoraParams){{{0, 3, 0, 2, 1, 0.7f}, {4, 4, 2, 3, 2, 1.5f}}, 2, .dropout = 0.3f};
    linear.lora.a = new_parameter(m, 5, WIDTH);
    linear.lora.b[0] = new_parameter(m, 3, 2);
    linear.lora.b[1] = new_parameter(m, 4, 3);
    linear.lora.keys = random_below(&m->random, 2) ? m->keys : NO_TENSOR;
    graph_base_linear(m->g, &linear);
    return linear.y;
}

// Its halves come from different producers, and one of them only passes its gradient on.
static Tensor concatenation(Model *m) {
    Tensor whole = graph_tensor(m->g, DTYPE_F32, ROWS, WIDTH);
    graph_gated_add(m->g, tensor_rows(any_value(m), 2, 4), tensor_rows(any_value(m), 6, 4), m->per_sample,
                    tensor_rows(whole, 0, 4));
    trained_product(m, tensor_cols(tensor_rows(any_value(m), 0, 6), 3, 5), WIDTH, tensor_rows(whole, 4, 6),
                    false);
    return whole;
}

static Tensor attention(Model *m) {
    Tensor qkv = adapted_linear(m, any_value(m), 3 * (int64_t)WIDTH);
    Tensor qk = graph_qk_rope(m->g, tensor_cols(qkv, 0, 2 * (int64_t)WIDTH), "q", "k", WIDTH / 2, m->angles,
                              1e-2f, NO_TENSOR);
    Tensor v = random_below(&m->random, 2) ? any_value(m) : tensor_cols(qkv, 2 * (int64_t)WIDTH, WIDTH);
    // Frozen weights are small, and the scale makes up for those of q and k.
    return graph_attention(m->g, tensor_cols(qk, 0, WIDTH), tensor_cols(qk, WIDTH, WIDTH), v, NO_MASK,
                           (AttentionParams){BATCH, 2, m->trains_weights ? 2 : 500, false}, NO_TENSOR);
}

// Two heads of q share one of k and v, and each sample has its own key count.
static Tensor grouped_attention(Model *m) {
    enum { KEY_WIDTH = WIDTH / 2, QK_WIDTH = WIDTH + KEY_WIDTH };
    Tensor qkv = adapted_linear(m, any_value(m), QK_WIDTH + KEY_WIDTH);
    RopeParams rope = {.head_size = WIDTH / 2, .query_heads = 2, .epsilon = 1e-2f, .pairs_halves = true};
    bool has_norm = m->trains_weights && random_below(&m->random, 2);
    Tensor qk = graph_grouped_qk_rope(m->g, tensor_cols(qkv, 0, QK_WIDTH), has_norm ? "q" : NULL,
                                      has_norm ? "k" : NULL, m->angles, rope, NO_TENSOR);
    return graph_attention(m->g, tensor_cols(qk, 0, WIDTH), tensor_cols(qk, WIDTH, KEY_WIDTH),
                           tensor_cols(qkv, QK_WIDTH, KEY_WIDTH),
                           (AttentionMask){.key_counts = m->key_counts},
                           (AttentionParams){BATCH, 2, 2, false}, NO_TENSOR);
}

// As in a single block, where a product reads attention's output beside other columns.
static Tensor copied_attention(Model *m, Tensor x) {
    Tensor h = graph_tensor(m->g, DTYPE_F32, ROWS, 2 * (int64_t)WIDTH);
    graph_copy(m->g, grouped_attention(m), tensor_cols(h, 0, WIDTH));
    graph_activation(m->g, ACTIVATION_SILU, x, NO_TENSOR, tensor_cols(h, WIDTH, WIDTH));
    return trained_product(m, h, WIDTH, NO_TENSOR, false);
}

// Its gate and its factor are two halves of one buffer, or overlap within it.
static Tensor swiglu(Model *m) {
    Tensor h = adapted_linear(m, any_value(m), 2 * (int64_t)WIDTH);
    if (random_below(&m->random, 2))
        return graph_swiglu(m->g, h, 1, NO_TENSOR);
    return graph_activation(m->g, ACTIVATION_SILU, tensor_cols(h, 0, WIDTH), tensor_cols(h, 3, WIDTH),
                            NO_TENSOR);
}

// x + tanh(s) RMSNorm(y) (1 + s) w, where every block shares the per-sample s, and w is a layer's vector.
static Tensor modulated_branch(Model *m, Tensor x, Tensor y) {
    graph_scope(m->g, "layer%d.", m->layer_count++);
    Tensor w = graph_layer_vector(m->g, "norm", ".weight", DTYPE_F32, WIDTH);
    Tensor scale = graph_scale_and_shift(m->g, m->per_sample, w, w, NO_TENSOR);
    Tensor gate = graph_activation(m->g, ACTIVATION_TANH, m->per_sample, NO_TENSOR, NO_TENSOR);
    return graph_gated_add(m->g, x, graph_scaled_rms_norm(m->g, y, scale, 0.1f, NO_TENSOR), gate, NO_TENSOR);
}

static Tensor random_op(Model *m) {
    Tensor x = any_value(m), y = any_value(m);
    switch (random_below(&m->random, 13)) {
    case 0:
        return adapted_linear(m, x, WIDTH);
    case 1:
        return graph_gated_add(m->g, x, y, m->per_sample, NO_TENSOR);
    case 2:
        return graph_activation(m->g, ACTIVATION_GELU_TANH, x, NO_TENSOR, NO_TENSOR);
    case 3:
        x = m->layer_count % 2 ? x : graph_gated_add(m->g, x, y, m->per_sample, NO_TENSOR);
        return graph_modulated_norm(m->g, x, m->per_sample, m->per_sample, 0.1f, NO_TENSOR);
    case 4:
        return concatenation(m);
    case 5:
        return graph_add(m->g, y, lora_linear(m, x));
    case 6:
        return graph_scale_and_shift(m->g, x, m->per_sample, tensor_rows(m->per_sample, 1, 1), NO_TENSOR);
    case 7:
        return graph_copy(m->g, x, NO_TENSOR);
    case 8: // without the sums, a chain of products would leave too small a gradient to measure
        return graph_add(m->g, x, swiglu(m));
    case 9:
        return graph_add(m->g, x, graph_activation(m->g, ACTIVATION_SILU, x, y, NO_TENSOR));
    case 10:
        return modulated_branch(m, x, y);
    case 11:
        return m->layer_count % 2 ? grouped_attention(m) : copied_attention(m, x);
    default:
        return attention(m);
    }
}

static Model random_model(uint64_t seed) {
    Model m = {seed, random_stream(seed, RANDOM_BENCHMARK, 0), .store = weights_create()};
    m.store->has_margins = seed % 3;
    Graph *g = m.g = graph_create(m.store, "model", DTYPE_F32);
    m.angles = graph_input(g, "angles", DTYPE_F32, TOKENS, WIDTH / 2);
    m.per_sample = graph_input(g, "per_sample", DTYPE_F32, BATCH, WIDTH);
    m.keys = graph_input(g, "keys", DTYPE_I32, BATCH, 2);
    m.key_counts = graph_input(g, "key_counts", DTYPE_I32, BATCH, 1);
    if (seed % 2)
        m.per_sample = trained_product(&m, m.per_sample, WIDTH, NO_TENSOR, false);
    m.trains_weights = seed % 4 == 1;
    if (m.trains_weights)
        graph_train_weights(g);
    Tensor x = adapted_linear(&m, graph_input(g, "x", DTYPE_F32, ROWS, WIDTH), WIDTH);
    for (int block = 0; block < BLOCKS; block++) {
        graph_begin_block(g);
        m.values[0] = x;
        for (m.value_count = 1; m.value_count <= OPS_IN_A_BLOCK; m.value_count++)
            m.values[m.value_count] = random_op(&m);
        x = graph_add(g, any_value(&m), m.values[OPS_IN_A_BLOCK]);
        graph_end_block(g);
    }
    Tensor loss = graph_squared_error(g, tensor_rows(x, 2, ROWS - 2),
                                      graph_input(g, "target", DTYPE_F32, ROWS - 2, WIDTH),
                                      graph_input(g, "weights", DTYPE_F32, BATCH, 1));
    graph_output(g, "loss", loss);
    graph_backward(g, loss, NO_TENSOR);
    return m;
}

static void release_model(Model *m) {
    graph_destroy(m->g);
    weights_destroy(m->store);
}

static Plan plan_model(Model *m, const DeviceInfo *info, int64_t budget, Recompute recompute,
                       bool stream_all) {
    DeviceSpeed speed = {.memory_bandwidth = 1e10,
                         .thin_bandwidth = 1e10,
                         .copy_bandwidth = {1e9, 1e9 * (double)(m->seed % 5 + 1) / 20, 1e7, 1e9},
                         .exposed_fraction = 1};
    for (RateClass rate = 0; rate < RATE_COUNT; rate++)
        speed.flops[rate] = 1e9;
    Plan plan = plan_create(
        &(PlanRequest){info, speed, m->store, &m->g, 1, .arena_budget = budget, recompute, stream_all});
    assert_ok(program_check(&plan.programs[0], &plan.persistent, &error));
    return plan;
}

static float *random_values(uint64_t seed, uint64_t position, int64_t count) {
    float *values = NEW(float, count);
    Random random = random_stream(seed, RANDOM_NOISE, position);
    random_fill_uniform(&random, values, count, -0.5f, 0.5f);
    return values;
}

// Returns the loss, and fills `gradient`.
static double evaluate(const Model *m, const Plan *plan, const float *parameters, float *gradient) {
    Executor executor = {.storage = {device, m->store, plan, .spill_folder = P_tmpdir}};
    assert_ok(executor_open(&executor, &error));
    Storage *storage = &executor.storage;
    const Program *program = &plan->programs[0];
    const Parameters *p = m->store->parameters;
    for (const ParameterSpan *span = p->spans; span < p->spans + p->count; span++)
        assert_ok(storage_write_state(
            storage, (StateRange){STATE_WORKING, DTYPE_F32, span->first_element, span->elements},
            parameters + span->first_element, DTYPE_F32, &error));
    for (int i = 1; i < m->g->buffer_count; i++) {
        const Buffer *buffer = &m->g->buffers[i];
        if (buffer->kind != BUFFER_INPUT)
            continue;
        Array range = {storage->arena + program->io_offsets[i], DTYPE_F32, buffer->rows * buffer->cols};
        float *values = random_values(m->seed, (uint64_t)i, range.count);
        if (i == m->key_counts.buffer)
            memcpy(values, (int32_t[BATCH]){TOKENS - 2, TOKENS}, BATCH * sizeof(int32_t));
        assert_ok(transfer_upload(&storage->transfer, STREAM_COMPUTE,
                                  array_source(&(Array){values, DTYPE_F32, range.count}), range, &error));
        free(values);
    }
    float losses[ROWS - 2];
    Array loss = {storage->arena + program->io_offsets[graph_find_buffer(m->g, BUFFER_OUTPUT, "loss")],
                  DTYPE_F32, COUNT_OF(losses)};
    assert_ok(executor_run(&executor, program, true, NULL, &error) &&
              transfer_download(&storage->transfer, STREAM_COMPUTE, loss, losses, DTYPE_F32, &error));
    for (const ParameterSpan *span = p->spans; span < p->spans + p->count; span++)
        assert_ok(storage_read_state(
            storage, (StateRange){STATE_GRADIENT, DTYPE_F32, span->first_element, span->elements},
            gradient + span->first_element, DTYPE_F32, &error));
    executor_close(&executor);
    double sum = 0;
    for (int i = 0; i < COUNT_OF(losses); i++)
        sum += losses[i];
    return sum;
}

static void check_slopes(Model *m) {
    Plan plan = plan_model(m, &device->info, UNLIMITED, RECOMPUTE_NONE, false);
    int64_t count = m->store->parameters->elements;
    float *parameters = random_values(m->seed, 0, count), *gradient = NEW(float, count),
          *moved = NEW(float, count);
    evaluate(m, &plan, parameters, gradient);
    for (uint64_t trial = 0; trial < 3; trial++) {
        const float step = 1e-3f;
        float *direction = random_values(m->seed, 1000 + trial, count);
        double slope = 0, squares = 0, losses[2];
        for (int64_t i = 0; i < count; i++) {
            slope += (double)gradient[i] * direction[i];
            squares += (double)gradient[i] * gradient[i];
        }
        for (int side = 0; side < 2; side++) {
            for (int64_t i = 0; i < count; i++)
                moved[i] = parameters[i] + (side ? step : -step) * direction[i];
            losses[side] = evaluate(m, &plan, moved, moved);
        }
        double measured = (losses[1] - losses[0]) / (2 * step);
        if (!(squares > 0 && fabs(measured - slope) < 2e-3 * sqrt(squares)))
            fail_msg("seed %d: the loss has slope %g, and the gradient says %g", (int)m->seed, measured,
                     slope);
        free(direction);
    }
    free(parameters);
    free(gradient);
    free(moved);
    plan_release(&plan);
}

static void gradients_match_finite_differences(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        Model m = random_model(seed);
        check_slopes(&m);
        release_model(&m);
    }
}

static void count_variants(const Program *program, int counts[OP_COUNT]) {
    for (const Instruction *instr = program->code; instr < program->code + program->count; instr++)
        if (instr->kind == INSTR_OP && instr->node >= program->graph->node_count)
            counts[program->graph->nodes[instr->node].op.kind]++;
}

static void every_budget_gives_the_same_bits(void **state) {
    (void)state;
    int roomy_variants[OP_COUNT] = {0}, least_variants[OP_COUNT] = {0};
    int streaming = 0, recomputing = 0, spilling_states = 0, spilling_activations = 0;
    for (uint64_t seed = 0; seed < 30; seed++) {
        Model m = random_model(seed);
        int64_t count = m.store->parameters->elements;
        float *parameters = random_values(seed, 0, count), *wanted = NEW(float, count),
              *found = NEW(float, count);
        Plan roomy = plan_model(&m, &device->info, UNLIMITED, RECOMPUTE_AUTO, false);
        Plan least = plan_model(&m, &device->info, 0, RECOMPUTE_AUTO, false);
        assert_true(roomy.fits && !least.fits && least.arena_bytes < roomy.arena_bytes);
        count_variants(&roomy.programs[0], roomy_variants);
        count_variants(&least.programs[0], least_variants);
        Cost cost = roomy.step_cost;
        assert_true(cost.streamed_bytes == 0 && cost.recomputed_flops == 0);
        double loss = evaluate(&m, &roomy, parameters, wanted);
        for (int64_t part = 0; part < 8; part++) {
            int64_t budget = least.arena_bytes + (roomy.arena_bytes - least.arena_bytes) * part / 8;
            Plan plan = plan_model(&m, &device->info, budget, RECOMPUTE_AUTO, false);
            assert_true(plan.fits && plan.arena_bytes <= budget);
            assert_true(evaluate(&m, &plan, parameters, found) == loss);
            assert_memory_equal(found, wanted, (size_t)count * sizeof(float));
            cost = plan.step_cost;
            streaming += cost.streamed_bytes > 0;
            recomputing += cost.recomputed_flops > 0;
            spilling_states += plan.activation_spill_offset > 0;
            spilling_activations += plan.programs[0].spill_bytes > 0;
            plan_release(&plan);
        }
        plan_release(&roomy);
        plan_release(&least);
        free(parameters);
        free(wanted);
        free(found);
        release_model(&m);
    }
    assert_true(roomy_variants[OP_NORM] > 0 && roomy_variants[OP_NORM_BACKWARD] > 0);
    assert_true(roomy_variants[OP_ATTENTION_BACKWARD] > least_variants[OP_ATTENTION_BACKWARD]);
    assert_true(streaming > 20 && recomputing > 30 && spilling_states > 20 && spilling_activations > 5);
}

static void the_checker_finds_each_missing_wait_and_early_reuse(void **state) {
    (void)state;
    Model m = random_model(0);
    DeviceInfo gpu = {DEVICE_CUDA, .ranks = 1, .compute_capability = 90};
    Plan plan = plan_model(&m, &gpu, UNLIMITED, RECOMPUTE_ALL, true);
    Program *program = &plan.programs[0];
    int waits = 0, moves = 0;
    for (int n = 0; n < program->count; n++) {
        Instruction *instr = &program->code[n], original = *instr;
        if (instr->waits_for != NO_INSTR) {
            instr->waits_for = NO_INSTR;
            bool passes = program_check(program, &plan.persistent, &error);
            // A fetch may wait only to keep its place, for memory that has long been free.
            assert_true(!passes || instr->kind == INSTR_FETCH);
            waits += !passes && instr->kind == INSTR_FETCH;
        }
        *instr = original;
        if (instr->kind == INSTR_OP && m.g->nodes[instr->node].op.kind == OP_GEMM &&
            instr->offsets[0] != NOT_IN_SCRATCH) {
            instr->offsets[OP_MAX_INPUTS] = instr->offsets[0];
            assert_refused(program_check(program, &plan.persistent, &error), "reuses memory too early");
            moves++;
        }
        *instr = original;
    }

    assert_true(waits > 2 && moves > 10);
    plan_release(&plan);
    release_model(&m);
}

static void live_ranges_never_overlap(void **state) {
    (void)state;
    Random random = random_stream(0, RANDOM_BENCHMARK, 0);
    LiveRange all[300];
    int64_t sum = 0;
    for (int i = 0; i < COUNT_OF(all); i++) {
        int first = (int)random_below(&random, 200);
        all[i] = (LiveRange){.begin = first,
                             .end = first + (int)random_below(&random, 30),
                             .bytes = 1 + random_below(&random, 8 * GIB)};
        sum += all[i].bytes;
    }
    int64_t total = place_ranges(all, COUNT_OF(all));
    assert_true(total < sum / 4);
    for (const LiveRange *a = all; a < all + COUNT_OF(all); a++) {
        assert_true(a->offset % ARENA_ALIGNMENT == 0 && a->offset + a->bytes <= total);
        for (const LiveRange *b = all; b < a; b++)
            assert_true(a->end < b->begin || b->end < a->begin || a->offset + a->bytes <= b->offset ||
                        b->offset + b->bytes <= a->offset);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(every_budget_gives_the_same_bits),
        cmocka_unit_test(the_checker_finds_each_missing_wait_and_early_reuse),
        cmocka_unit_test(live_ranges_never_overlap),
    };
    int failed = !device_open("reference", 1, &device, &error) || cmocka_run_group_tests(tests, NULL, NULL);
    device_close(device);
    return failed;
}
