#include "adapters/files/load.h"

#include "base/memory.h"

static bool load_part(Runtime *runtime, const AdapterSource *source, const AdapterLayer *layer, int part,
                      Error *error) {
    if (part >= layer->kind->part_count)
        return true;
    const PartSpec *spec = layer->kind->parts[part];
    const AdapterFileLayer *stored = adapter_file_find(source->file, layer->module);
    bool is_stored = stored && part < stored->kind->part_count;
    if (spec->compute && !is_stored)
        return true;
    const TrainedTensor *tensor = adapter_tensor(runtime, layer, part);
    AUTO_FREE float *values = NEW(float, tensor->rows * tensor->cols);
    // The ranks that the file lacks are drawn too: with A and B both zero they would never train.
    if (spec->draw && (!is_stored || stored->rank < layer->rank))
        spec->draw(layer, source->seed, source->init, values);
    return (!is_stored ||
            adapter_file_read(stored, part, source->strength / layer->scale, values, tensor->cols, error)) &&
           runtime_write_state(runtime, runtime_parameters(runtime)->master, tensor, values, error);
}

bool adapter_load(const Adapter *adapter, Runtime *runtime, const AdapterSource *source, Error *error) {
    bool ok = true;
    for (int part = 0; ok && part < ADAPTER_PARTS; part++) {
        ok = !adapter->start_graphs[part] || runtime_run(runtime, adapter->start_graphs[part], error);
        for (int i = 0; ok && i < adapter->layer_count; i++)
            ok = load_part(runtime, source, &adapter->layers[i], part, error);
    }
    return ok;
}
