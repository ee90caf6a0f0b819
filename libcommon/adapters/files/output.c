#include "adapters/files/layouts.h"

#include "base/memory.h"

#include <math.h>

PartSize adapter_output_size(const AdapterOutput *output, int layer, AdapterPart part) {
    const AdapterLayer *shape = &output->layers[layer];
    return part_size(shape->kind->parts[part], shape, shape->rank);
}

bool adapter_output_read(const AdapterOutput *output, int layer, AdapterPart part, float *values,
                         Error *error) {
    bool ok = output->read(output->context, layer, part, values, error);
    PartSize size = adapter_output_size(output, layer, part);
    int exponent = part == LORA_A ? -output->b_exponent : part == LORA_B ? output->b_exponent : 0;
    for (int64_t i = 0; exponent && i < size.rows * size.cols; i++)
        values[i] = ldexpf(values[i], exponent);
    return ok;
}

bool adapter_output_append(const AdapterOutput *output, int layer, AdapterPart part, Error *error) {
    PartSize size = adapter_output_size(output, layer, part);
    AUTO_FREE float *values = NEW(float, (size.rows * size.cols));
    return adapter_output_read(output, layer, part, values, error) &&
           tensor_writer_append(output->writer, values, DTYPE_F32, size.rows * size.cols, error);
}

// For a convolution, A has the 2 x 2 kernel, and the other parts are 1 x 1.
void adapter_output_declare(const AdapterOutput *output, const char *key, const char *module,
                            AdapterPart part, PartSize size) {
    bool is_vector = part_is_vector(output->kind->parts[part]);
    DType type = is_vector ? DTYPE_F32 : output->format->type;
    int64_t side = part == LORA_A ? 2 : 1;
    if (layer_role(module) == LAYER_PATCH_CONVOLUTION && size.cols % (side * side) == 0)
        tensor_writer_declare(output->writer, key, type, 4,
                              (int64_t[]){size.rows, size.cols / (side * side), side, side});
    else if (is_vector)
        tensor_writer_declare(output->writer, key, type, 1, &size.cols);
    else
        tensor_writer_declare(output->writer, key, type, 2, (int64_t[]){size.rows, size.cols});
}
