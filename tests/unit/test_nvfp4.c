// NVFP4 weights. The values in forms/nvfp4.safetensors are from comfy-kitchen's dequantizer.
#include "base/memory.h"
#include "model_files/weight_files.h"
#include "model_files/weight_view.h"
#include "safetensors/nvfp4.h"

#include "tests/unit/support.h"

enum { ROWS = 144, COLS = 80 };

static Error error;

static TensorFiles *open_fixture(void) {
    AUTO_FREE char *path = string_format("%s/tests/data/forms/nvfp4.safetensors", source_root());
    TensorFiles *files;
    assert_ok(tensor_files_open(path, &files, &error));
    return files;
}

// Every range that starts or ends at one of many places, in both types.
static void assert_holds(const TensorInfo *view, const float *meant) {
    static float found[ROWS * COLS + 1], expected[ROWS * COLS];
    for (int64_t cut = 0; cut <= view->count; cut += 487) {
        DType type = cut % 3 ? DTYPE_F32 : DTYPE_BF16;
        int64_t ranges[][2] = {{0, cut}, {cut, view->count - cut}, {cut, min_i64(3, view->count - cut)}};
        for (int i = 0; i < COUNT_OF(ranges); i++) {
            int64_t first = ranges[i][0], count = ranges[i][1], bytes = count * dtype_bytes(type);
            memset(found, 0x55, sizeof found);
            assert_ok(tensor_read(view, first, count, found, type, &error));
            dtype_convert(expected, type, meant + first, DTYPE_F32, count);
            assert_memory_equal(found, expected, (size_t)bytes);
            assert_int_equal(((uint8_t *)found)[bytes], 0x55);
        }
    }
}

static void any_range_of_any_view_has_the_dequantizers_values(void **state) {
    (void)state;
    static float meant[2 * ROWS][COLS];
    TensorFiles *files = open_fixture();
    const TensorInfo *weight;
    assert_ok(weight_view_apply(files, PART_LANGUAGE_MODEL, &error));
    assert_int_equal(tensor_files_count(files), 2);
    assert_ok(tensor_files_require(files, "a.weight", 2, (int64_t[]){ROWS, COLS}, &weight, &error));
    for (int row = 0; row < 2 * ROWS; row += ROWS)
        assert_ok(
            tensor_read(tensor_files_find(files, "meant"), 0, weight->count, meant[row], DTYPE_F32, &error));
    const float *twice = (const float *)meant;
    assert_holds(weight, twice);
    TensorInfo view = tensor_info_rows(weight, 37, 100);
    assert_holds(&view, twice + (ptrdiff_t)37 * COLS);
    view = tensor_info_rows(&view, 80, 20);
    assert_holds(&view, twice + (ptrdiff_t)117 * COLS);
    view = *weight;
    view.has_swapped_halves = true;
    assert_holds(&view, twice + weight->count / 2);
    tensor_files_close(files);
}

// Every code is 1.0, so a value is the scale that cuBLAS's layout has for its row and block.
enum { WIDE_COLS = 16384 + 80, WIDE_SCALES = (WIDE_COLS / 64 + 1) * 512 };

static TensorFiles *open_wide(int period) {
    static uint8_t codes[WIDE_COLS], scales[WIDE_SCALES];
    memset(codes, 0x22, sizeof codes);
    for (int i = 0; i < WIDE_SCALES; i++)
        scales[i] = (uint8_t)(i % period);
    TensorWriter *writer = tensor_writer_new("wide");
    tensor_writer_metadata(writer, "_quantization_metadata",
                           "{\"layers\": {\"a\": {\"format\": \"nvfp4\"}}}");
    tensor_writer_declare(writer, "a.weight", DTYPE_U8, 2, (int64_t[]){2, WIDE_COLS / 2});
    tensor_writer_declare(writer, "a.weight_scale", DTYPE_U8, 2, (int64_t[]){128, WIDE_SCALES / 128});
    tensor_writer_declare(writer, "a.weight_scale_2", DTYPE_F32, 0, NULL);
    assert_ok(tensor_writer_append(writer, codes, DTYPE_U8, sizeof codes, &error) &&
              tensor_writer_append(writer, scales, DTYPE_U8, sizeof scales, &error) &&
              tensor_writer_append(writer, &(float){1}, DTYPE_F32, 1, &error) &&
              tensor_writer_commit(writer, &error));
    tensor_writer_close(writer);
    TensorFiles *files;
    assert_ok(tensor_files_open("wide", &files, &error) &&
              weight_view_apply(files, PART_LANGUAGE_MODEL, &error));
    return files;
}

static void a_row_may_be_longer_than_the_readers_buffers(void **state) {
    (void)state;
    static float values[2 * WIDE_COLS];
    TensorFiles *files = open_wide(113);
    assert_ok(tensor_read(tensor_files_at(files, 0), 0, COUNT_OF(values), values, DTYPE_F32, &error));
    for (int i = 0; i < COUNT_OF(values); i++) {
        int row = i / WIDE_COLS, block = i % WIDE_COLS / 16;
        assert_true(values[i] == fp8_values(FP8_E4M3)[(block / 4 * 512 + row * 16 + block % 4) % 113]);
    }
    tensor_files_close(files);
}

static void both_hashes_cover_the_block_scales(void **state) {
    (void)state;
    Hash sampled[2], whole[2];
    for (int i = 0; i < 2; i++) {
        TensorFiles *files = open_wide(113 + i);
        Hasher *hasher = hasher_new();
        assert_ok(weight_files_hash(files, false, hasher, &error) &&
                  weight_files_hash_content(files, &whole[i], &error));
        sampled[i] = hasher_finish(hasher);
        tensor_files_close(files);
    }
    assert_memory_not_equal(&sampled[0], &sampled[1], sizeof(Hash));
    assert_memory_not_equal(&whole[0], &whole[1], sizeof(Hash));
}

static void codes_and_scales_must_fit(void **state) {
    (void)state;
    TensorFiles *files = open_fixture();
    TensorInfo codes = *tensor_files_find(files, "a.weight"),
               scales = *tensor_files_find(files, "a.weight_scale");
    TensorInfo wrong = *tensor_files_find(files, "meant");
    assert_refused(nvfp4_view(&wrong, &scales, &error), "meant is [144, 80] of F32, not a matrix of U8");
    wrong = codes;
    wrong.rank = 1;
    assert_refused(nvfp4_view(&wrong, &scales, &error), "a.weight is [144] of U8, not a matrix");
    wrong = codes;
    wrong.shape[1] = 36;
    assert_refused(nvfp4_view(&wrong, &scales, &error), "whole 8-byte blocks");
    wrong = tensor_info_rows(&scales, 0, ROWS);
    assert_refused(nvfp4_view(&codes, &wrong, &error),
                   "is [144, 8] of F8_E4M3, but its NVFP4 weight needs [256, 8]");
    scales.fp8 = FP8_E5M2;
    scales.stored_type = "F8_E5M2";
    assert_refused(nvfp4_view(&codes, &scales, &error), "is [256, 8] of F8_E5M2, but");
    tensor_files_close(files);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(any_range_of_any_view_has_the_dequantizers_values),
                                       scratch_test(a_row_may_be_longer_than_the_readers_buffers),
                                       scratch_test(both_hashes_cover_the_block_scales),
                                       scratch_test(codes_and_scales_must_fit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
