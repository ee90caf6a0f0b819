// Weights in 8 and 4 bits: how they are rounded and read, and what 8-bit products make of their input.
#include "base/memory.h"
#include "base/random.h"
#include "engine/weights/weights.h"
#include "kernels/cpu/backend.h"
#include "kernels/device.h"
#include "kernels/reference/reference.h"
#include "tests/unit/support.h"

enum { PART_ROWS = 128, ROWS = 2 * PART_ROWS, COLS = 512, TOKENS = 9 };

static Matrix new_matrix(DType type, int64_t rows, int64_t cols) {
    return (Matrix){NEW(char, rows *cols *dtype_bytes(type)), type, rows, cols, cols};
}

static Matrix normal(uint64_t seed, int64_t rows, int64_t cols) {
    Matrix m = new_matrix(DTYPE_F32, rows, cols);
    Random random = random_stream(seed, RANDOM_BENCHMARK, 0);
    random_fill_normal(&random, m.data, rows * cols);
    return m;
}

static void scale_part(Matrix m, int64_t row, int64_t rows, int64_t col, int64_t cols, double factor) {
    for (int64_t r = row; r < row + rows; r++)
        for (int64_t c = col; c < col + cols; c++)
            matrix_set(&m, r, c, factor * matrix_get(&m, r, c));
}

// A layer of two segments, q and k, in a file.
typedef struct {
    TensorFiles *files;
    WeightStore *store;
    int handle;
} Layer;

static Layer open_layer(BasePrecision precision, int64_t part_rows, int64_t cols) {
    Error error;
    Layer layer = {.store = weights_create()};
    assert_ok(tensor_files_open("layer.safetensors", &layer.files, &error));
    layer.store->quantization = (Quantization){"model", precision, layer.files};
    Weight weight = {"model",        LAYOUT_MATRIX,
                     DTYPE_BF16,     2 * part_rows,
                     cols,           .parts = {{string_copy("q"), part_rows}, {string_copy("k"), part_rows}},
                     .part_count = 2};
    layer.handle = weights_declare_linear(layer.store, weight, true);
    assert_ok(weights_bind(layer.store, "model", layer.files, &error));
    return layer;
}

static Layer make_layer(BasePrecision precision, Matrix w) {
    Error error;
    TensorWriter *writer = tensor_writer_new("layer.safetensors");
    tensor_writer_declare(writer, "q", DTYPE_F32, 2, (int64_t[]){w.rows / 2, w.cols});
    tensor_writer_declare(writer, "k", DTYPE_F32, 2, (int64_t[]){w.rows / 2, w.cols});
    assert_ok(tensor_writer_append(writer, w.data, DTYPE_F32, w.rows * w.cols, &error) &&
              tensor_writer_commit(writer, &error));
    tensor_writer_close(writer);
    return open_layer(precision, w.rows / 2, w.cols);
}

static void close_layer(Layer layer) {
    weights_destroy(layer.store);
    tensor_files_close(layer.files);
}

static Matrix read_view(Layer layer, WeightForm form, int64_t piece, int threads) {
    Error error;
    int handle =
        form == FORM_QUANTIZED ? layer.handle : weights_declare_form(layer.store, layer.handle, form);
    const Weight *weight = &layer.store->weights[handle];
    Matrix m = new_matrix(weight->type, weight->rows, weight->cols);
    for (int64_t first = 0; first < m.rows * m.cols; first += piece)
        assert_ok(weights_read(layer.store, handle, first, min_i64(piece, m.rows * m.cols - first),
                               (char *)m.data + first * dtype_bytes(m.type), m.type, threads, &error));
    return m;
}

static Matrix decoded(Layer layer) {
    const Weight *weight = &layer.store->weights[layer.handle];
    Matrix values = new_matrix(DTYPE_F32, weight->rows, weight->in_features);
    QuantizedPart part = {read_view(layer, FORM_QUANTIZED, GIB, 1), weight->format, values.cols, 0};
    dequantize_part(&part, &values);
    free(part.codes.data);
    return values;
}

static double distance_to_nearest(BaseStorage storage, double value) {
    static const float levels[] = NF4_LEVELS;
    double least = INFINITY;
    for (int code = 0; code < 256; code++)
        least = fmin(least, fabs(value - (storage == BASE_NF4   ? levels[code % 16]
                                          : storage == BASE_FP8 ? fp8_values(FP8_E4M3)[code]
                                                                : code - 128)));
    return least;
}

static void each_value_gets_its_nearest_code(void **state) {
    (void)state;
    Matrix w = normal(1, 38, 165);
    scale_part(w, 3, 1, 0, w.cols, 0);
    scale_part(w, 4, 8, 1, w.cols - 1, 1e-5); // fp8's subnormals
    for (BaseStorage storage = BASE_FP8; storage <= BASE_NF4; storage++) {
        Layer layer = make_layer((BasePrecision){.storage = storage}, w);
        Matrix values = decoded(layer), lengths = read_view(layer, FORM_ROW_NORMS, 7, 2);
        int64_t group = storage == BASE_NF4 ? 64 : w.cols;
        for (int64_t r = 0; r < w.rows; r++) {
            double square = 0;
            for (int64_t c = 0; c < w.cols; c++) {
                double scale = 1e-20, exact = matrix_get(&w, r, c), found = matrix_get(&values, r, c);
                for (int64_t i = c / group * group; i < min_i64(w.cols, (c / group + 1) * group); i++)
                    scale = fmax(scale, fabs(matrix_get(&w, r, i)));
                scale /= storage == BASE_NF4 ? 1 : storage == BASE_FP8 ? 448 : 127;
                assert_true(fabs(found - exact) <=
                            scale * distance_to_nearest(storage, exact / scale) + 1e-6 * fabs(exact));
                square += found * found;
            }
            assert_true(fabs(matrix_get(&lengths, r, 0) - sqrt(square)) <= 1e-5 * sqrt(square));
        }
        free(values.data);
        free(lengths.data);
        close_layer(layer);
    }
    free(w.data);
}

static void ranges_and_threads_change_no_bit(void **state) {
    (void)state;
    static const BasePrecision precisions[] = {
        {.storage = BASE_FP8}, {.storage = BASE_INT8}, {.storage = BASE_NF4}, {.products = MATMUL_INT8}};
    Matrix w = normal(2, ROWS, 192);
    for (int i = 0; i < COUNT_OF(precisions); i++) {
        Layer one = make_layer(precisions[i], w), other = open_layer(precisions[i], PART_ROWS, w.cols);
        Matrix whole = read_view(one, FORM_QUANTIZED, GIB, 3),
               pieces = read_view(other, FORM_QUANTIZED, 4999, 1);
        assert_true(one.store->weights[one.handle].is_slow_to_read);
        assert_memory_equal(whole.data, pieces.data, (size_t)(whole.rows * whole.cols));
        free(whole.data);
        free(pieces.data);
        close_layer(one);
        close_layer(other);
    }
    free(w.data);
}

static void every_level_gives_the_same_codes(void **state) {
    (void)state;
    const Kernels *levels[] = {&baseline_kernels, cpu_best_kernels()};
    Matrix w = normal(3, QUANT_GROUP, COLS), scratch = new_matrix(DTYPE_F32, QUANT_GROUP, COLS);
    static const QuantFormat formats[] = {QUANT_E4M3, QUANT_INT8, QUANT_NF4, QUANT_ROTATED};
    for (int f = 0; f < COUNT_OF(formats); f++) {
        Matrix codes[2];
        for (int i = 0; i < 2; i++) {
            float column_scales[COLS] = {0};
            codes[i] = new_matrix(DTYPE_U8, QUANT_GROUP, quant_row_bytes(formats[f], COLS));
            levels[i]->add_column_squares(&w, column_scales);
            if (formats[f] == QUANT_ROTATED)
                levels[i]->rotate_and_quantize(&w, column_scales, scratch.data, &codes[i]);
            else
                levels[i]->quantize(formats[f], &w, &codes[i]);
        }
        assert_memory_equal(codes[0].data, codes[1].data, (size_t)(QUANT_GROUP * codes[0].cols));
        free(codes[0].data);
        free(codes[1].data);
    }
    free(w.data);
    free(scratch.data);
}

static void an_fp8_file_keeps_its_codes(void **state) {
    (void)state;
    for (Fp8Kind kind = FP8_E4M3; kind <= FP8_E5M2; kind++) {
        enum { HEADER = 248 };
        uint8_t file[8 + HEADER + 256] = {HEADER};
        const char *type = kind == FP8_E4M3 ? "F8_E4M3" : "F8_E5M2";
        char *header =
            string_format("{\"q\":{\"dtype\":\"%s\",\"shape\":[8,16],\"data_offsets\":[0,128]},"
                          "\"k\":{\"dtype\":\"%s\",\"shape\":[8,16],\"data_offsets\":[128,256]}}%*s",
                          type, type, HEADER, "");
        memcpy(file + 8, header, HEADER);
        for (int code = 0; code < 256; code++)
            file[8 + HEADER + code] = (uint8_t)code;
        put_bytes("layer.safetensors", file, sizeof file);
        Layer layer = open_layer((BasePrecision){.storage = BASE_AUTO}, 8, 16);
        assert_int_equal(layer.store->weights[layer.handle].form, FORM_QUANTIZED);
        assert_false(layer.store->weights[layer.handle].is_slow_to_read);
        ((TensorInfo *)tensor_files_find(layer.files, "k"))->scale = 0.3f;
        Matrix values = decoded(layer);
        for (int code = 0; code < 256; code++) {
            float found = ((float *)values.data)[code],
                  exact = fp8_values(kind)[code] * (code < 128 ? 1 : 0.3f);
            assert_true(found == exact || (isnan(found) && isnan(exact)));
        }
        free(values.data);
        free(header);
        close_layer(layer);
    }
}

// A benchmark of an e5m2 file rounds its random weights to that.
static void e5m2_gets_its_nearest_code(void **state) {
    (void)state;
    Matrix w = normal(9, 1, COLS), values = new_matrix(DTYPE_F32, 1, COLS);
    scale_part(w, 0, 1, 0, COLS / 2, 1e-9); // the subnormals
    Matrix codes = new_matrix(DTYPE_U8, 1, quant_row_bytes(QUANT_E5M2, COLS));
    quantize_rows(QUANT_E5M2, &w, &codes);
    dequantize_part(&(QuantizedPart){codes, QUANT_E5M2, COLS, 0}, &values);
    double scale = *quant_scales(&codes, QUANT_E5M2, COLS, 0);
    for (int64_t c = 0; c < COLS; c++) {
        double exact = matrix_get(&w, 0, c), distance = fabs(matrix_get(&values, 0, c) - exact);
        assert_true(isfinite(distance));
        for (int code = 0; code < 256; code++)
            assert_false(fabs(scale * fp8_values(FP8_E5M2)[code] - exact) < distance - 1e-6 * fabs(exact));
    }
    free(w.data);
    free(values.data);
    free(codes.data);
}

static void run_on_cpu(OpCall call) {
    Error error;
    Device *device;
    assert_ok(device_open("cpu", 1, &device, &error));
    call.workspace_bytes = op_workspace_bytes(&device->info, &call);
    assert_ok(device->api->allocate(device, call.workspace_bytes, &call.workspace, &error) &&
              device->ops[call.kind](device, &call, &error));
    device->api->release(device, call.workspace);
    device_close(device);
}

static double nearest_e4m3(double value) {
    double nearest = 0;
    for (int code = 0; code < 256; code++)
        if (fabs(fp8_values(FP8_E4M3)[code] - value) < fabs(nearest - value))
            nearest = fp8_values(FP8_E4M3)[code];
    return nearest;
}

// W is diagonal, so the result shows each rounded value. The row spans e4m3's subnormals too.
static void fp8_products_round_x_to_its_nearest_code(void **state) {
    (void)state;
    enum { ONE = 0x38 };
    Matrix x = normal(10, 1, ROWS), y = new_matrix(DTYPE_F32, 1, ROWS),
           codes = new_matrix(DTYPE_U8, ROWS, quant_row_bytes(QUANT_E4M3, ROWS));
    scale_part(x, 0, 1, 0, ROWS / 2, 2e-4);
    matrix_set(&x, 0, ROWS - 2, -13); // the largest, with a row scale of 1. It gets the code for -416
    for (int64_t r = 0; r < ROWS; r++) {
        quant_row(&codes, r)[r] = ONE;
        *quant_scales(&codes, QUANT_E4M3, ROWS, r) = r % 2 ? 0.3f : 1;
    }
    for (int backward = 0; backward < 2; backward++) {
        run_on_cpu((OpCall){OP_QUANTIZED_GEMM,
                            {.quantized = {QUANT_E4M3, backward, .in_fp8 = true}},
                            .in = {x, codes},
                            .out = {y}});
        for (int64_t c = 0; c < ROWS; c++) {
            double value = 32 * matrix_get(&x, 0, c), w = *quant_scales(&codes, QUANT_E4M3, ROWS, c);
            double wanted = (backward ? nearest_e4m3(value * w) : nearest_e4m3(value) * w) / 32;
            assert_true(fabs(matrix_get(&y, 0, c) - wanted) <= 1e-6 * fabs(wanted));
        }
    }
    free(x.data);
    free(y.data);
    free(codes.data);
}

static Matrix int8_product(Matrix x, Matrix w, bool backward) {
    Layer layer = make_layer((BasePrecision){.products = MATMUL_INT8}, w);
    Matrix y = new_matrix(DTYPE_F32, x.rows, backward ? w.cols : w.rows);
    OpCall call = {OP_INT8_GEMM,
                   {.quantized = {QUANT_ROTATED, backward}},
                   .in = {x,
                          read_view(layer, FORM_QUANTIZED, GIB, 1),
                          {0},
                          read_view(layer, FORM_COLUMN_SCALES, 100, 1)},
                   .out = {y}};
    run_on_cpu(call);
    free(call.in[1].data);
    free(call.in[3].data);
    close_layer(layer);
    return y;
}

// The worst relative error of a row of the result.
static double int8_error(Matrix x, Matrix w, bool backward) {
    Matrix found = int8_product(x, w, backward), exact = new_matrix(DTYPE_F32, found.rows, found.cols);
    reference_run(
        &(OpCall){OP_GEMM, {.gemm = {.transpose_b = !backward, .alpha = 1}}, .in = {x, w}, .out = {exact}});
    double worst = 0;
    for (int64_t r = 0; r < found.rows; r++) {
        double wrong = 0, whole = 0;
        for (int64_t c = 0; c < found.cols; c++) {
            wrong += pow(matrix_get(&found, r, c) - matrix_get(&exact, r, c), 2);
            whole += pow(matrix_get(&exact, r, c), 2);
        }
        worst = sqrt(wrong / whole) <= worst ? worst : sqrt(wrong / whole);
    }
    free(found.data);
    free(exact.data);
    return worst;
}

// One scale for each token alone would leave the other channels less than one step.
static void int8_products_survive_outliers(void **state) {
    (void)state;
    for (int backward = 0; backward < 2; backward++) {
        Matrix w = normal(4, ROWS, COLS), x = normal(5, TOKENS, backward ? ROWS : COLS);
        assert_true(int8_error(x, w, backward) < 0.025);
        scale_part(x, 0, TOKENS, 70, 1, 300);
        scale_part(x, 2, 1, 0, x.cols, 1e4);
        assert_true(int8_error(x, w, backward) < 0.025);
        // The outliers no longer dominate the result, so what they do to the rest shows.
        scale_part(w, backward ? 70 : 0, backward ? 1 : ROWS, backward ? 0 : 70, backward ? COLS : 1,
                   1.0 / 300);
        assert_true(int8_error(x, w, backward) < 0.025);
        free(w.data);
        free(x.data);
    }
}

// A loss scale depends on it.
static void int8_products_pass_on_an_overflow(void **state) {
    (void)state;
    Matrix w = normal(6, ROWS, COLS), x = normal(7, TOKENS, COLS);
    scale_part(w, 5, 1, 0, COLS, 0);
    scale_part(w, 0, ROWS, 9, 1, 0);
    scale_part(x, 0, 1, 0, COLS, 0);
    matrix_set(&x, 1, 300, INFINITY);
    matrix_set(&x, 2, 3, NAN);
    Matrix y = int8_product(x, w, false);
    for (int64_t c = 0; c < y.cols; c++) {
        assert_true(matrix_get(&y, 0, c) == 0 && isfinite(matrix_get(&y, 3, c)));
        assert_false(isfinite(matrix_get(&y, 1, c)) || isfinite(matrix_get(&y, 2, c)));
    }
    assert_true(matrix_get(&y, 3, 5) == 0);
    free(w.data);
    free(x.data);
    free(y.data);
}

static void a_layer_that_cannot_be_rotated_is_plain_int8(void **state) {
    (void)state;
    Matrix w = normal(8, 64, 64); // each segment is half a group
    Layer layer = make_layer((BasePrecision){.products = MATMUL_INT8}, w);
    assert_int_equal(layer.store->weights[layer.handle].format, QUANT_INT8);
    close_layer(layer);
    free(w.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_value_gets_its_nearest_code),
        scratch_test(ranges_and_threads_change_no_bit),
        cmocka_unit_test(every_level_gives_the_same_codes),
        scratch_test(an_fp8_file_keeps_its_codes),
        cmocka_unit_test(e5m2_gets_its_nearest_code),
        cmocka_unit_test(fp8_products_round_x_to_its_nearest_code),
        scratch_test(int8_products_survive_outliers),
        scratch_test(int8_products_pass_on_an_overflow),
        scratch_test(a_layer_that_cannot_be_rotated_is_plain_int8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
