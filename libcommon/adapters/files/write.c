#include "adapters/files/write.h"

#include "base/memory.h"

#include <math.h>

static bool root_mean_square(const AdapterContents *contents, AdapterPart part, double *result,
                             Error *error) {
    double squares = 0, total = 0;
    bool ok = true;
    for (int i = 0; ok && i < contents->count; i++) {
        PartSize size = adapter_shape_part(&contents->layers[i], part);
        int64_t count = size.rows * size.cols;
        AUTO_FREE float *values = NEW(float, count);
        ok = contents->read(contents->context, i, part, values, error);
        for (int64_t j = 0; j < count; j++)
            squares += (double)values[j] * values[j];
        total += (double)count;
    }
    *result = sqrt(squares / total);
    return ok;
}

// With a small alpha folded in, B may sink among fp16's subnormal numbers, where few digits are left.
static bool balance_for_fp16(AdapterContents *contents, Error *error) {
    static const double coarser_than_bf16 = 0x1p-17;
    double a, b;
    if (!root_mean_square(contents, LORA_A, &a, error) || !root_mean_square(contents, LORA_B, &b, error))
        return false;
    if (b > 0 && b < coarser_than_bf16 && a > b && isfinite(a))
        contents->b_exponent = ilogb(a / b) / 2;
    return true;
}

bool adapter_write(const char *path, AdapterContents contents, const AdapterFormat *format, Error *error) {
    if (format->type == DTYPE_F16 && !balance_for_fp16(&contents, error))
        return false;
    TensorWriter *writer = tensor_writer_new(path);
    tensor_writer_metadata(writer, "format", "pt");
    tensor_writer_add_metadata(writer, format->metadata);
    bool ok = (format->layout == LAYOUT_KOHYA ? adapter_write_kohya
                                              : adapter_write_diffusers)(writer, &contents, format, error) &&
              tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    return ok;
}

bool adapter_write_values(const char *path, const Adapter *adapter, AdapterReader read, const void *context,
                          const AdapterFormat *format, Error *error) {
    AUTO_FREE AdapterShape *shapes = NEW(AdapterShape, adapter->layer_count);
    for (int i = 0; i < adapter->layer_count; i++) {
        const AdapterLayer *layer = &adapter->layers[i];
        shapes[i] = (AdapterShape){layer->module, adapter->settings.kind, layer->inputs, layer->outputs,
                                   .rank = layer->rank};
    }
    return adapter_write(path, (AdapterContents){shapes, adapter->layer_count, read, .context = context},
                         format, error);
}

typedef struct {
    const Adapter *adapter;
    Runtime *runtime;
    StateKind state;
} Trained;

static bool read_trained(const void *context, int layer, AdapterPart part, float *values, Error *error) {
    const Trained *t = context;
    const TrainedTensor *tensor = adapter_tensor(t->runtime, &t->adapter->layers[layer], part);
    bool ok = runtime_read_state(t->runtime, t->state, tensor, values, error);
    for (int64_t i = 0; part == LORA_B && i < tensor->rows * tensor->cols; i++)
        values[i] *= t->adapter->settings.scale;
    return ok;
}

bool adapter_save(const char *path, const Adapter *adapter, Runtime *runtime, StateKind state,
                  const AdapterFormat *format, Error *error) {
    return adapter_write_values(path, adapter, read_trained, &(Trained){adapter, runtime, state}, format,
                                error);
}
