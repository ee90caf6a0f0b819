// Adapter files: their keys in each layout, their metadata, and the layers that these make.
#include "adapters/files/family.h"
#include "adapters/files/info.h"
#include "adapters/files/metadata.h"
#include "adapters/files/read.h"
#include "base/memory.h"

#include "tests/fuzz/support.h"

static void read_part(const AdapterFileLayer *layer, AdapterPart part, int64_t rows, int64_t cols) {
    Error error = {0};
    float *values = NEW(float, rows *cols);
    fuzz_check(adapter_file_read(layer, part, 1, values, cols, &error), &error);
    free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error = {0};
    AdapterFile file;
    fuzz_write_tensors("lora.safetensors", data, size);
    if (fuzz_check(adapter_file_open_transformer("lora.safetensors", NULL, &file, &error), &error)) {
        for (const AdapterFileLayer *layer = file.layers; layer < file.layers + file.layer_count; layer++) {
            fuzz_require(layer->rank > 0 && layer->inputs > 0 && layer->outputs > 0, "a layer has a shape");
            fuzz_require(adapter_file_find(&file, layer->module) == layer, "a layer comes once");
            read_part(layer, LORA_A, layer->rank, layer->inputs);
            read_part(layer, LORA_B, layer->outputs, layer->rank);
            if (layer->kind == &dora_kind)
                read_part(layer, DORA_MAGNITUDE, 1, layer->parts[DORA_MAGNITUDE].count);
        }
        fuzz_check(adapter_check_published(&file, &error), &error);
        if (file.family) // as it is for a trainer, which has a model
            adapter_file_covering_target(&file);
        adapter_print_info(&file);
        json_decref(adapter_merged_metadata(&file));
    }
    adapter_file_close(&file);
    return 0;
}
