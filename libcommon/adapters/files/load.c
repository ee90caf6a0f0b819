#include "adapters/files/load.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/random.h"

#include <math.h>

static void draw_a(const AdapterLayer *layer, const AdapterSource *source, float *values) {
    uint64_t position;
    Hash name = hash_bytes(layer->module, (int64_t)strlen(layer->module));
    memcpy(&position, name.bytes, sizeof position);
    Random random = random_stream(source->seed, RANDOM_ADAPTER_INIT, position);
    int64_t count = layer->rank * layer->inputs;
    if (source->init == ADAPTER_INIT_GAUSSIAN) {
        random_fill_normal(&random, values, count);
        for (int64_t i = 0; i < count; i++)
            values[i] /= (float)layer->rank;
    } else {
        float bound = 1 / sqrtf((float)layer->inputs);
        random_fill_uniform(&random, values, count, -bound, bound);
    }
}

static bool load_part(const Adapter *adapter, Runtime *runtime, const AdapterSource *source,
                      const AdapterLayer *layer, AdapterPart part, Error *error) {
    const AdapterFileLayer *stored = adapter_file_find(source->file, layer->module);
    if (part == DORA_MAGNITUDE && !(stored && stored->has_magnitude))
        return true;
    const TrainedTensor *tensor = adapter_tensor(runtime, layer, part);
    float *values = NEW(float, tensor->rows * tensor->cols);
    // The ranks that the file lacks start fresh too: with A and B both zero they would never train.
    if (part == LORA_A && (!stored || stored->rank < layer->rank))
        draw_a(layer, source, values);
    bool ok = !stored || adapter_file_read(stored, part, source->strength / adapter->settings.scale, values,
                                           tensor->cols, error);
    ok = ok && runtime_write_state(runtime, runtime_parameters(runtime)->master, tensor, values, error);
    free(values);
    return ok;
}

bool adapter_load(const Adapter *adapter, Runtime *runtime, const AdapterSource *source, Error *error) {
    for (int part = 0; part < adapter_part_count(adapter); part++) {
        if (part == DORA_MAGNITUDE && adapter->measure && !runtime_run(runtime, adapter->measure, error))
            return false;
        for (int i = 0; i < adapter->layer_count; i++)
            if (!load_part(adapter, runtime, source, &adapter->layers[i], (AdapterPart)part, error))
                return false;
    }
    return true;
}
