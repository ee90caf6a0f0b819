// Safetensors files: the header, and the reads that it describes.
#include "base/memory.h"
#include "safetensors/safetensors.h"

#include "tests/fuzz/support.h"

static void read_tensor(const TensorInfo *tensor, size_t file_bytes) {
    fuzz_require(tensor->offset >= 0 && tensor->bytes >= 0 &&
                     tensor->offset + tensor->bytes <= (int64_t)file_bytes,
                 "a tensor lies inside its file");
    Error error = {0};
    double number;
    fuzz_check(tensor_read_number(tensor, &number, &error), &error);
    if (!tensor->has_type)
        return;
    float *values = NEW(float, tensor->count);
    fuzz_check(tensor_read(tensor, 0, tensor->count, values, DTYPE_F32, &error), &error);
    free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error = {0};
    TensorFiles *files = NULL;
    size_t bytes = fuzz_write_tensors("input.safetensors", data, size);
    if (!fuzz_check(tensor_files_open("input.safetensors", &files, &error), &error))
        return 0;
    for (int64_t i = 0; i < tensor_files_count(files); i++)
        read_tensor(tensor_files_at(files, i), bytes);
    json_decref(tensor_files_copy_metadata(files));
    tensor_files_close(files);
    return 0;
}
