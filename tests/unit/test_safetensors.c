#include "base/files.h"
#include "base/memory.h"
#include "base/random.h"
#include "safetensors/safetensors.h"

#include "tests/unit/support.h"

#include <math.h>
#include <unistd.h>

static Error error;

// Lays a file out as the format's description has it, with ' for ".
static void put_file(const char *path, const char *header, const void *data, int64_t bytes) {
    int64_t length = (int64_t)strlen(header);
    char *file = NEW(char, 8 + length + bytes);
    memcpy(file, &length, 8);
    for (int64_t i = 0; i < length; i++)
        file[8 + i] = header[i] == '\'' ? '"' : header[i];
    if (data)
        memcpy(file + 8 + length, data, (size_t)bytes);
    put_bytes(path, file, 8 + length + bytes);
    free(file);
}

static void tensors_are_found_and_converted(void **state) {
    (void)state;
    put_file("f",
             "{'z':{'dtype':'F16','shape':[2,1],'data_offsets':[0,4]},'__metadata__':{'k':'v'},"
             "'ids':{'dtype':'I64','shape':[],'data_offsets':[4,12]},"
             "'none':{'dtype':'F32','shape':[0],'data_offsets':[12,12]},"
             "'b':{'dtype':'BF16','shape':[1],'data_offsets':[12,14]}}",
             "\x00\x3c\x00\xc1........\x40\x40", 14);
    TensorFiles *files;
    const TensorInfo *tensor;
    float values[2];
    assert_ok(tensor_files_open("f", &files, &error));
    assert_int_equal(tensor_files_count(files), 4);
    assert_string_equal(tensor_files_metadata(files, "k"), "v");
    assert_null(tensor_files_metadata(files, "other"));
    assert_ok(tensor_files_require(files, "z", 2, (int64_t[]){2, 1}, &tensor, &error));
    assert_ok(tensor_read(tensor, 1, 1, values, DTYPE_F32, &error));
    assert_ok(tensor_read(tensor_files_at(files, 0), 0, 1, values + 1, DTYPE_F32, &error));
    assert_true(values[0] == -2.5f && values[1] == 3);
    assert_refused(tensor_files_require(files, "z", 2, (int64_t[]){1, 2}, &tensor, &error),
                   "f: tensor z is [2, 1], but [1, 2] is needed");
    assert_refused(tensor_files_require(files, "y", 0, NULL, &tensor, &error), "f has no tensor y");
    assert_refused(tensor_files_require(files, "ids", 0, NULL, &tensor, &error), "ids is stored as I64");
    assert_refused(tensor_read(tensor, 0, 1, values, DTYPE_I32, &error), "ids is stored as I64");
    tensor_files_close(files);
}

// The values are those of the OCP 8-bit floating point specification.
static void fp8_is_widened_and_scaled(void **state) {
    (void)state;
    put_file("f",
             "{'a':{'dtype':'F8_E4M3','shape':[6],'data_offsets':[0,6]},"
             "'b':{'dtype':'F8_E5M2','shape':[4],'data_offsets':[6,10]}}",
             "\x7e\x01\x08\xb8\x78\x7f\x7b\x01\xbc\x7c", 10);
    TensorFiles *files;
    float values[6];
    assert_ok(tensor_files_open("f", &files, &error));
    assert_ok(tensor_read(tensor_files_at(files, 0), 0, 6, values, DTYPE_F32, &error));
    assert_memory_equal(values, ((float[]){448, 0x1p-9f, 0x1p-6f, -1, 256}), 5 * sizeof(float));
    assert_true(isnan(values[5]));
    TensorInfo scaled = *tensor_files_at(files, 1);
    scaled.scale = 3;
    assert_ok(tensor_read(&scaled, 0, 4, values, DTYPE_F32, &error));
    assert_memory_equal(values, ((float[]){3 * 57344, 0x3p-16f, -3, INFINITY}), 4 * sizeof(float));
    tensor_files_close(files);
}

static void a_view_reads_rows_and_swapped_halves(void **state) {
    (void)state;
    put_file("f", "{'a':{'dtype':'U8','shape':[6,2],'data_offsets':[0,12]}}", "aabbccddeeff", 12);
    TensorFiles *files;
    assert_ok(tensor_files_open("f", &files, &error));
    TensorInfo *view = NEW(TensorInfo, 1);
    *view = tensor_info_rows(tensor_files_at(files, 0), 1, 4);
    view->name = string_copy("b");
    view->has_swapped_halves = true;
    assert_ok(tensor_files_replace(files, view, 1, &error));
    assert_null(tensor_files_find(files, "a"));
    char text[9] = "";
    assert_ok(tensor_read(tensor_files_find(files, "b"), 5, 3, text, DTYPE_U8, &error));
    assert_string_equal(text, "bcc");
    assert_ok(tensor_read(tensor_files_find(files, "b"), 0, 8, text, DTYPE_U8, &error));
    assert_string_equal(text, "ddeebbcc");
    tensor_files_close(files);
}

static void damage_is_named(void **state) {
    (void)state;
    static const struct {
        const char *header;
        int bytes;
        const char *message;
    } cases[] = {
        {"{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,8]}}", 7,
         "f is cut short: it has 69 of 70 bytes"},
        {"{'a':{'dtype':'F32','shape':[2],'data_offsets':[0,8]}}", 9, "1 bytes follow its last tensor"},
        {"{'a':{'dtype':'F32','shape':[3],'data_offsets':[0,8]}}", 8, "does not match its shape"},
        {"{'a':{'dtype':'F8_E4M3','shape':[3],'data_offsets':[0,8]}}", 8, "does not match its shape"},
        {"{'a':{'dtype':'F32','shape':[-2],'data_offsets':[0,8]}}", 8, "impossible shape"},
        {"{'a':{'dtype':'F32','shape':[4294967296,4294967296],'data_offsets':[0,0]}}", 0, "impossible shape"},
        {"{'a':{'dtype':'F32','shape':[4611686018427387904],'data_offsets':[0,0]}}", 0, "does not match"},
        {"{'a':{'dtype':'F32','shape':[1,1,1,1,1,1,1,1,1],'data_offsets':[0,4]}}", 4, "too many dimensions"},
        {"{'a':{'dtype':'F32','shape':[1],'data_offsets':[8,4]}}", 8, "impossible offsets"},
        {"{'a':{'dtype':'F32','shape':[1],'data_offsets':[4,8]}}", 8, "follows a gap"},
        {"{'a':{'dtype':'F32','shape':[1],'data_offsets':[0,4]},'b':{'dtype':'F32','shape':[1],"
         "'data_offsets':[0,4]}}",
         4, "overlaps"},
        {"{'a':5}", 0, "tensor a has no type"},
        {"{'a':{},'a':{}}", 0, "duplicate"},
        {"{'a':", 0, "header is not valid"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        TensorFiles *files;
        put_file("f", cases[i].header, NULL, cases[i].bytes);
        assert_refused(tensor_files_open("f", &files, &error), cases[i].message);
    }
}

static void other_formats_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid", "git lfs pull"},
        {"PK\3\4archive/data.pkl", "pickle"},
        {"\x80\2ccollections\n", "pickle"},
        {"GGUF\3.......", "GGUF"},
        {"<!doctype html>", "not a safetensors file"},
        {"", "cut short"}};
    TensorFiles *files;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        put_text("f", cases[i][0]);
        assert_refused(tensor_files_open("f", &files, &error), cases[i][1]);
    }
    put_bytes("f", "\0\0\0\x10\0\0\0\0{}", 10);
    assert_refused(tensor_files_open("f", &files, &error), "above the limit");
}

static void shards_may_not_share_a_tensor(void **state) {
    (void)state;
    TensorFiles *files;
    put_file("1", "{'a':{'dtype':'F32','shape':[],'data_offsets':[0,4]}}", NULL, 4);
    put_file("2", "{'b':{'dtype':'F32','shape':[],'data_offsets':[0,4]}}", NULL, 4);
    assert_ok(tensor_files_open_shards("set", (const char *[]){"2", "1"}, 2, &files, &error));
    assert_string_equal(tensor_files_find(files, "a")->path, "1");
    assert_string_equal(tensor_files_find(files, "b")->path, "2");
    tensor_files_close(files);
    assert_refused(tensor_files_open_shards("set", (const char *[]){"1", "2", "1"}, 3, &files, &error),
                   "tensor a is in both");
}

static void the_writer_gives_the_bytes_of_the_format(void **state) {
    (void)state;
    TensorWriter *writer = tensor_writer_new("written");
    tensor_writer_metadata(writer, "format", "pt");
    tensor_writer_declare(writer, "s", DTYPE_F32, 0, NULL);
    tensor_writer_declare(writer, "v", DTYPE_BF16, 1, (int64_t[]){2});
    assert_ok(tensor_writer_append(writer, (float[]){1, 3, -2}, DTYPE_F32, 3, &error));
    assert_false(path_exists("written"));
    assert_ok(tensor_writer_commit(writer, &error));
    tensor_writer_close(writer);
    put_file("expected",
             "{'__metadata__':{'format':'pt'},'s':{'dtype':'F32','shape':[],'data_offsets':[0,4]},"
             "'v':{'dtype':'BF16','shape':[2],'data_offsets':[4,8]}}      ",
             "\0\0\x80\x3f\x40\x40\0\xc0", 8);
    char *written, *expected = get_text("expected");
    int64_t bytes;
    assert_ok(file_read("written", KIB, &written, &bytes, &error));
    assert_int_equal(bytes, 160);
    assert_memory_equal(written, expected, 160);
    free(written);
    free(expected);
}

static void long_ranges_convert_past_4_gib(void **state) {
    (void)state;
    enum { COUNT = 70001 };
    int64_t skipped = 3 * GIB;
    float *values = NEW(float, COUNT), *read = NEW(float, COUNT);
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(i % 251);
    TensorWriter *writer = tensor_writer_new("big");
    tensor_writer_declare(writer, "t", DTYPE_F16, 1, (int64_t[]){skipped + COUNT});
    assert_ok(tensor_writer_skip(writer, skipped, &error) &&
              tensor_writer_append(writer, values, DTYPE_F32, COUNT, &error) &&
              tensor_writer_commit(writer, &error));
    tensor_writer_close(writer);
    TensorFiles *files;
    assert_ok(tensor_files_open("big", &files, &error));
    assert_ok(tensor_read(tensor_files_at(files, 0), skipped, COUNT, read, DTYPE_F32, &error));
    assert_memory_equal(read, values, COUNT * sizeof(float));
    assert_int_equal(truncate("big", GIB), 0);
    assert_refused(tensor_read(tensor_files_at(files, 0), skipped, 1, read, DTYPE_F32, &error), "cut short");
    tensor_files_close(files);
    free(read);
    free(values);
}

static void a_changed_header_is_refused_or_safe_to_read(void **state) {
    (void)state;
    static const char letters[] = "0123456789-,:[]{}'.eFI";
    Random random = random_stream(1, RANDOM_BENCHMARK, 0);
    int opened = 0;
    for (int round = 0; round < 300; round++) {
        char header[] = "{'a':{'dtype':'F32','shape':[2,3],'data_offsets':[0,24]},"
                        "'b':{'dtype':'F16','shape':[10],'data_offsets':[24,44]}}";
        header[random_below(&random, sizeof header - 1)] = letters[random_below(&random, sizeof letters - 1)];
        put_file("f", header, NULL, 44);
        TensorFiles *files;
        if (!tensor_files_open("f", &files, &error))
            continue;
        opened++;
        for (int64_t i = 0; i < tensor_files_count(files); i++) {
            const TensorInfo *tensor = tensor_files_at(files, i);
            char data[44];
            if (tensor->has_type)
                assert_ok(tensor_read(tensor, 0, tensor->count, data, tensor->type, &error));
        }
        tensor_files_close(files);
    }
    assert_in_range(opened, 1, 100);
}

static bool write_one(float value, DType stored, bool is_dump) {
    enum { COUNT = 3000 };
    float values[COUNT] = {[COUNT - 1] = value};
    TensorWriter *writer = tensor_writer_new("f");
    if (is_dump)
        tensor_writer_allow_non_finite(writer);
    tensor_writer_declare(writer, "first", DTYPE_F32, 0, NULL);
    tensor_writer_declare(writer, "second", stored, 1, (int64_t[]){COUNT - 1});
    bool ok = tensor_writer_append(writer, values, DTYPE_F32, COUNT, &error) &&
              tensor_writer_commit(writer, &error);
    tensor_writer_close(writer);
    return ok;
}

static void only_a_dump_takes_what_is_not_finite(void **state) {
    (void)state;
    assert_refused(write_one(NAN, DTYPE_F32, false), "second has a value that is not finite");
    assert_refused(write_one(-INFINITY, DTYPE_BF16, false), "second has a value that is not finite");
    assert_refused(write_one(65520, DTYPE_F16, false), "second has a value that is too large for fp16");
    assert_false(path_exists("f"));
    assert_ok(write_one(65504, DTYPE_F16, false));
    assert_ok(write_one(NAN, DTYPE_F32, true));
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(tensors_are_found_and_converted),
                                       scratch_test(fp8_is_widened_and_scaled),
                                       scratch_test(a_view_reads_rows_and_swapped_halves),
                                       scratch_test(damage_is_named),
                                       scratch_test(other_formats_are_named),
                                       scratch_test(shards_may_not_share_a_tensor),
                                       scratch_test(the_writer_gives_the_bytes_of_the_format),
                                       scratch_test(only_a_dump_takes_what_is_not_finite),
                                       scratch_test(long_ranges_convert_past_4_gib),
                                       scratch_test(a_changed_header_is_refused_or_safe_to_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
