// Which products get margins for their low-rank term, and how a weight is read into its margins.
#include "base/memory.h"
#include "engine/graph/graph_internal.h"
#include "engine/graph/layers.h"
#include "tests/unit/support.h"

enum { TOKENS = 6, INPUTS = 24, OUTPUTS = 10, RANK = 8 };

static Graph *new_graph(void) {
    WeightStore *store = weights_create();
    store->has_margins = true;
    Graph *g = graph_create(store, "model", DTYPE_F32);
    graph_begin_block(g);
    return g;
}

static void release(Graph *g) {
    WeightStore *store = g->store;
    graph_destroy(g);
    weights_destroy(store);
}

// Its weight joins the tensors q and k, and is the store's first.
static void add_layer(Graph *g, Tensor x, int rank) {
    Segment segments[] = {{"q", OUTPUTS / 2}, {"k", OUTPUTS / 2}};
    Linear linear = {segments, 2, .x = x, .y = graph_tensor(g, DTYPE_F32, TOKENS, OUTPUTS)};
    linear.weight = graph_joined_weight(g, segments, 2, "", LAYOUT_MATRIX, DTYPE_F32, INPUTS);
    linear.lora = (Lora){{{{.cols = OUTPUTS, .rank = rank, .scale = 1}}, .count = 1},
                         graph_parameter(g, "a", rank, INPUTS),
                         .b = {graph_parameter(g, "b", OUTPUTS, rank)}};
    graph_base_linear(g, &linear);
}

static OpCall last_call(const Graph *g) {
    return graph_describe_call(g, &g->nodes[g->node_count - 1].op);
}

static Tensor activation(Graph *g, int64_t cols) {
    return graph_tensor(g, DTYPE_F32, TOKENS, cols);
}

static void both_operands_have_room_for_the_term(void **state) {
    (void)state;
    Graph *g = new_graph();
    add_layer(g, tensor_cols(activation(g, 8 + INPUTS), 8, INPUTS), RANK);
    OpCall call = last_call(g);
    int margin = call.params.lora.margin;
    assert_true(margin >= RANK);
    assert_int_equal(call.in[0].stride, 8 + INPUTS + margin);
    assert_int_equal(call.in[1].stride, INPUTS + margin);
    release(g);
}

static void assert_no_margin(Graph *g) {
    assert_int_equal(last_call(g).params.lora.margin, 0);
    release(g);
}

static void no_margin_lies_over_other_values_or_in_the_hosts_buffers(void **state) {
    (void)state;
    Graph *g = new_graph();
    add_layer(g, tensor_cols(activation(g, INPUTS + 8), 0, INPUTS), RANK);
    assert_no_margin(g);

    g = new_graph();
    add_layer(g, graph_input(g, "x", DTYPE_F32, TOKENS, INPUTS), RANK);
    assert_no_margin(g);

    g = new_graph();
    Tensor x = activation(g, INPUTS);
    add_layer(g, x, RANK);
    graph_output(g, "x", x);
    assert_int_equal(last_call(g).in[0].stride, INPUTS);
    assert_no_margin(g);
}

static void a_large_rank_takes_no_memory_for_margins(void **state) {
    (void)state;
    Graph *g = new_graph();
    add_layer(g, activation(g, INPUTS), 256);
    assert_int_equal(weight_elements(&g->store->weights[0]), OUTPUTS * INPUTS);
    assert_no_margin(g);
}

static void a_weight_is_read_around_its_margins_in_pieces_of_any_size(void **state) {
    (void)state;
    Error error;
    float values[OUTPUTS][INPUTS];
    for (int i = 0; i < OUTPUTS * INPUTS; i++)
        values[i / INPUTS][i % INPUTS] = (float)(i + 1);
    TensorWriter *writer = tensor_writer_new("layer.safetensors");
    tensor_writer_declare(writer, "q", DTYPE_F32, 2, (int64_t[]){OUTPUTS / 2, INPUTS});
    tensor_writer_declare(writer, "k", DTYPE_F32, 2, (int64_t[]){OUTPUTS / 2, INPUTS});
    assert_ok(tensor_writer_append(writer, values, DTYPE_F32, (int64_t)OUTPUTS * INPUTS, &error) &&
              tensor_writer_commit(writer, &error));
    tensor_writer_close(writer);

    Graph *g = new_graph();
    add_layer(g, activation(g, INPUTS), RANK);
    TensorFiles *files;
    assert_ok(tensor_files_open("layer.safetensors", &files, &error) &&
              weights_bind(g->store, "model", files, &error));
    g->store->weights[0].margin_rows = 3;
    int64_t stride = last_call(g).in[1].stride, count = weight_elements(&g->store->weights[0]);
    for (int64_t piece = 1; piece < 2 * count; piece += 1 + piece / 8) {
        AUTO_FREE float *read = NEW(float, count);
        // From the last to the first, so that a write past a piece would spoil the next.
        for (int64_t first = (count - 1) / piece * piece; first >= 0; first -= piece)
            assert_ok(weights_read(g->store, 0, first, min_i64(piece, count - first), read + first, DTYPE_F32,
                                   1, &error));
        for (int row = 0; row < OUTPUTS; row++)
            assert_memory_equal(read + row * stride, values[row], sizeof values[row]);
    }
    release(g);
    tensor_files_close(files);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_operands_have_room_for_the_term),
        cmocka_unit_test(no_margin_lies_over_other_values_or_in_the_hosts_buffers),
        cmocka_unit_test(a_large_rank_takes_no_memory_for_margins),
        scratch_test(a_weight_is_read_around_its_margins_in_pieces_of_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
