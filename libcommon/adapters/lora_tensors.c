#include "adapters/lora_tensors.h"

#include "base/memory.h"

char *lora_tensor_name(const char *prefix, const char *module, LoraMatrix matrix) {
    return string_format("%stransformer.%s.lora_%c.weight", prefix, module, matrix == LORA_A ? 'A' : 'B');
}

void lora_tensors_declare(const Lora *lora, const char *prefix, DType type, TensorWriter *writer) {
    for (int i = 0; i < lora->layer_count; i++) {
        for (LoraMatrix matrix = LORA_A; matrix < LORA_MATRICES; matrix++) {
            char *name = lora_tensor_name(prefix, lora->layers[i].module, matrix);
            LoraShape shape = lora_shape(&lora->layers[i], matrix);
            tensor_writer_declare(writer, name, type, 2, shape.sizes);
            free(name);
        }
    }
}

bool lora_tensors_append(const Lora *lora, Runtime *runtime, StateKind state, float b_scale,
                         TensorWriter *writer, Error *error) {
    float *values = NEW(float, lora_largest_matrix(lora));
    bool ok = true;
    for (int i = 0; ok && i < lora->layer_count; i++) {
        for (LoraMatrix matrix = LORA_A; ok && matrix < LORA_MATRICES; matrix++) {
            int64_t count = lora_shape(&lora->layers[i], matrix).count;
            ok = lora_read(runtime, state, &lora->layers[i], matrix, values, error);
            for (int64_t n = 0; matrix == LORA_B && n < count; n++)
                values[n] *= b_scale;
            ok = ok && tensor_writer_append(writer, values, DTYPE_F32, count, error);
        }
    }
    free(values);
    return ok;
}

bool lora_tensors_load(const Lora *lora, Runtime *runtime, StateKind state, const TensorFiles *files,
                       const char *prefix, Error *error) {
    float *values = NEW(float, lora_largest_matrix(lora));
    bool ok = true;
    for (int i = 0; ok && i < lora->layer_count; i++) {
        for (LoraMatrix matrix = LORA_A; ok && matrix < LORA_MATRICES; matrix++) {
            char *name = lora_tensor_name(prefix, lora->layers[i].module, matrix);
            LoraShape shape = lora_shape(&lora->layers[i], matrix);
            const TensorInfo *tensor;
            ok = tensor_files_require(files, name, 2, shape.sizes, &tensor, error) &&
                 tensor_read(tensor, 0, shape.count, values, DTYPE_F32, error) &&
                 lora_write(runtime, state, &lora->layers[i], matrix, values, error);
            free(name);
        }
    }
    free(values);
    return ok;
}
