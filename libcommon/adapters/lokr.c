#include "adapters/lokr.h"

#include "base/memory.h"

#include <math.h>

// LyCORIS's rule: the smaller side is the factor if that divides the size, and else the largest divisor below
// both the factor and the root.
static int64_t smaller_side(int64_t size, int64_t factor) {
    if (factor > 0 && size % factor == 0)
        return min_i64(factor, size / factor);
    int64_t side = (int64_t)sqrt((double)size);
    for (side = factor > 0 ? min_i64(side, factor) : side; size % side;)
        side--;
    return side;
}

void lokr_choose_shape(AdapterLayer *layer, int64_t factor, int64_t rank, bool full_matrix) {
    // A convolution's kernel is all in w2.
    int64_t channels = layer->inputs / (layer_role(layer->module) == LAYER_PATCH_CONVOLUTION ? 4 : 1);
    KroneckerShape *k = &layer->kronecker;
    *k = (KroneckerShape){smaller_side(layer->outputs, factor), .w1_cols = smaller_side(channels, factor)};
    k->w2_rows = layer->outputs / k->w1_rows;
    bool is_whole = full_matrix || 2 * rank >= max_i64(k->w2_rows, channels / k->w1_cols);
    layer->kind = is_whole ? &whole_lokr_kind : &lokr_kind;
    layer->rank = is_whole ? 0 : rank;
}

bool lokr_has_factor(const AdapterLayer *layer, int64_t factor) {
    const KroneckerShape *k = &layer->kronecker;
    AdapterLayer whole = {layer->module, layer->inputs, .outputs = k->w1_rows * k->w2_rows};
    lokr_choose_shape(&whole, factor, 1, true);
    return whole.kronecker.w1_rows == k->w1_rows && whole.kronecker.w1_cols == k->w1_cols;
}

bool lokr_same_shape(const AdapterLayer *a, const AdapterLayer *b) {
    const KroneckerShape *k = &a->kronecker, *other = &b->kronecker;
    return a->kind == b->kind && a->rank == b->rank && k->w1_rows == other->w1_rows &&
           k->w1_cols == other->w1_cols && k->w2_rows == other->w2_rows && !strcmp(k->fused, other->fused);
}

// torch's default for a linear layer, which LyCORIS takes.
static void draw_uniform(Random *random, int64_t rows, int64_t cols, float *values) {
    float bound = 1 / sqrtf((float)cols);
    random_fill_uniform(random, values, rows * cols, -bound, bound);
}

static void draw_w1(const AdapterLayer *layer, uint64_t seed, AdapterInit init, float *values) {
    (void)init;
    Random random = adapter_layer_random(layer, seed, "");
    draw_uniform(&random, layer->kronecker.w1_rows, layer->kronecker.w1_cols, values);
}

static void draw_w2_a(const AdapterLayer *layer, uint64_t seed, AdapterInit init, float *values) {
    (void)init;
    Random random = adapter_layer_random(layer, seed, ".lokr_w2_a");
    draw_uniform(&random, layer->kronecker.w2_rows, layer->rank, values);
}

// A file's w1_a takes w1's place, and is multiplied by its w1_b as it is read.
static const PartSpec w1 = {
    ".lokr_w1", {".lokr_w1", ".lokr_w1_a"}, SIDE_W1_ROWS, SIDE_W1_COLS, .draw = draw_w1};
static const PartSpec w2 = {".lokr_w2", {".lokr_w2"}, SIDE_W2_ROWS, .cols = SIDE_W2_COLS};
static const PartSpec w2_a = {".lokr_w2_a", {".lokr_w2_a"}, SIDE_W2_ROWS, SIDE_RANK, .draw = draw_w2_a};
static const PartSpec w2_b = {".lokr_w2_b", {".lokr_w2_b"}, SIDE_RANK, .cols = SIDE_W2_COLS};

// w1 (x) w2_a w2_b = (I (x) w2_a) (w1 (x) I) (I (x) w2_b), so w1 mixes x where it is narrowest.
static void add_term(Graph *g, const AdapterLayer *layer, Tensor x, Tensor y, bool accumulate) {
    const KroneckerShape *k = &layer->kronecker;
    // Of a fused layer's w1, only the rows that reach this segment.
    int64_t first = k->first_row / k->w2_rows, skipped = k->first_row % k->w2_rows;
    Tensor rows = tensor_rows(layer->parts[LOKR_W1], first, divide_up(skipped + y.cols, k->w2_rows));
    if (layer->rank)
        x = graph_kronecker(g, x, layer->parts[LOKR_W2_B], (KroneckerParams){.alpha = 1}, NO_TENSOR);
    Tensor mixed = graph_kronecker(g, x, rows, (KroneckerParams){.is_left = true, .alpha = 1}, NO_TENSOR);
    // A part of a fused layer may start and end within a copy of w2, and then has up to three pieces.
    for (int64_t done = 0; done < y.cols;) {
        int64_t copy = (skipped + done) / k->w2_rows, row = (skipped + done) % k->w2_rows;
        int64_t count = min_i64(k->w2_rows - row, y.cols - done);
        int64_t copies = count == k->w2_rows ? (y.cols - done) / count : 1, width = mixed.cols / rows.rows;
        graph_kronecker(g, tensor_cols(mixed, copy * width, copies * width),
                        tensor_rows(layer->parts[LOKR_W2], row, count),
                        (KroneckerParams){.accumulate = accumulate, .alpha = layer->scale},
                        tensor_cols(y, done, copies * count));
        done += copies * count;
    }
}

static void write_terms(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers,
                        bool accumulate) {
    for (AdapterLayer *layer = layers; layer < layers + linear->count; layer++) {
        if (!layer->kind)
            continue;
        adapter_declare_layer(adapter, g, layer);
        add_term(g, layer, linear->x, tensor_cols(linear->y, layer->weight.row, layer->outputs), accumulate);
    }
}

static void add_terms(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers) {
    write_terms(adapter, g, linear, layers, true);
}

// Where the terms cover all of y, they go first: see graph_accumulate_base_linear.
static void build(Adapter *adapter, Graph *g, const Linear *linear, AdapterLayer *layers) {
    const Assistant *assistant = adapter->settings.assistant;
    bool goes_first = !assistant || !assistant->layer_count;
    for (int i = 0; i < linear->count; i++)
        goes_first = goes_first && layers[i].kind;
    if (goes_first) {
        int first_op = graph_op_count(g);
        write_terms(adapter, g, linear, layers, false);
        graph_accumulate_base_linear(g, linear, first_op);
    } else {
        assistant_base_linear(assistant, g, linear);
        add_terms(adapter, g, linear, layers);
    }
}

static void merge_row(const AdapterValues *values, int64_t row, float *weight) {
    const KroneckerShape *k = &values->kronecker;
    int64_t cols = values->inputs / k->w1_cols, rank = values->rank;
    int64_t w1_row = (k->first_row + row) / k->w2_rows, w2_row = (k->first_row + row) % k->w2_rows;
    const float *factors = values->parts[LOKR_W1] + w1_row * k->w1_cols;
    AUTO_FREE float *product = rank ? NEW(float, cols) : NULL;
    for (int64_t r = 0; r < rank; r++)
        for (int64_t col = 0; col < cols; col++)
            product[col] +=
                values->parts[LOKR_W2][w2_row * rank + r] * values->parts[LOKR_W2_B][r * cols + col];
    const float *right = rank ? product : values->parts[LOKR_W2] + w2_row * cols;
    for (int64_t group = 0; group < k->w1_cols; group++)
        for (int64_t col = 0; col < cols; col++)
            weight[group * cols + col] += factors[group] * right[col];
}

#define LOKR_METHODS .is_kronecker = true, .build = build, .add_terms = add_terms, .merge_row = merge_row
const AdapterKind lokr_kind = {"lokr", "LoKr", {&w1, &w2_a, &w2_b}, .part_count = 3, LOKR_METHODS};
const AdapterKind whole_lokr_kind = {"lokr", "LoKr", {&w1, &w2}, .part_count = 2, LOKR_METHODS};
