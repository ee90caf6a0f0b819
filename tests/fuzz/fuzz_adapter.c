// Adapter files: their keys in each layout, their metadata, and the layers that these make.
#include "adapters/files/family.h"
#include "adapters/files/info.h"
#include "adapters/files/metadata.h"
#include "adapters/files/read.h"
#include "base/memory.h"

#include "tests/fuzz/support.h"

static void read_part(const AdapterFileLayer *layer, AdapterPart part) {
    Error error = {0};
    PartSize size = adapter_file_part_size(layer, part);
    fuzz_require(size.rows > 0 && size.cols > 0, "a part has a shape");
    if (size.rows * size.cols > MIB) // two thin factors may stand for a large w1
        return;
    float *values = NEW(float, (size.rows * size.cols));
    fuzz_check(adapter_file_read(layer, part, 1, values, 0, &error), &error);
    free(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error = {0};
    AdapterFile file;
    fuzz_write_tensors("lora.safetensors", data, size);
    if (fuzz_check(adapter_file_open_transformer("lora.safetensors", NULL, &file, &error), &error)) {
        for (const AdapterFileLayer *layer = file.layers; layer < file.layers + file.layer_count; layer++) {
            fuzz_require(layer->inputs > 0 && layer->outputs > 0, "a layer has a shape");
            fuzz_require(adapter_file_find(&file, layer->module) == layer, "a layer comes once");
            for (int part = 0; part < layer->kind->part_count; part++)
                read_part(layer, part);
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
