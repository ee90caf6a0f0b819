#include "adapters/files/layouts.h"

#include <math.h>

PartSize adapter_shape_part(const AdapterShape *layer, AdapterPart part) {
    return part_size(layer->kind->parts[part], layer->inputs, layer->outputs, layer->rank);
}

bool adapter_contents_read(const AdapterContents *contents, int layer, AdapterPart part, float *values,
                           Error *error) {
    bool ok = contents->read(contents->context, layer, part, values, error);
    PartSize size = adapter_shape_part(&contents->layers[layer], part);
    int exponent = part == LORA_A ? -contents->b_exponent : part == LORA_B ? contents->b_exponent : 0;
    for (int64_t i = 0; exponent && i < size.rows * size.cols; i++)
        values[i] = ldexpf(values[i], exponent);
    return ok;
}

// For a convolution, A has the 2 x 2 kernel, and the other parts are 1 x 1.
void adapter_declare_tensor(TensorWriter *writer, const char *key, DType type, const char *module,
                            AdapterPart part, PartSize size) {
    int64_t side = part == LORA_A ? 2 : 1;
    if (layer_role(module) == LAYER_PATCH_CONVOLUTION && size.cols % (side * side) == 0)
        tensor_writer_declare(writer, key, type, 4,
                              (int64_t[]){size.rows, size.cols / (side * side), side, side});
    else if (part == DORA_MAGNITUDE)
        tensor_writer_declare(writer, key, type, 1, &size.cols);
    else
        tensor_writer_declare(writer, key, type, 2, (int64_t[]){size.rows, size.cols});
}
