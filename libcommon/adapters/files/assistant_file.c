#include "adapters/files/assistant_file.h"

#include "adapters/files/read.h"
#include "base/memory.h"

static bool check_finite(const AdapterFileLayer *layer, Error *error) {
    AUTO_FREE float *values = NEW(float, (layer->rank * max_i64(layer->inputs, layer->outputs)));
    return adapter_file_read(layer, LORA_A, 1, values, 0, error) &&
           adapter_file_read(layer, LORA_B, 1, values, 0, error);
}

// Shows the file as the weights that the graphs name. The layers keep their copies of the stored tensors.
static bool show_as_weights(AdapterFile *file, Error *error) {
    TensorInfo *view = NULL;
    int64_t count = 0;
    for (const AdapterFileLayer *layer = file->layers; layer < file->layers + file->layer_count; layer++) {
        for (AdapterPart part = LORA_A; part <= LORA_B; part++) {
            TensorInfo tensor = layer->parts[part];
            tensor.name = string_format("%s%s", layer->module, part == LORA_A ? ASSISTANT_A : ASSISTANT_B);
            APPEND(view, count, tensor);
        }
    }
    return tensor_files_replace(file->tensors, view, count, error);
}

bool assistant_file_open(const char *path, const Family *family, AssistantFile *a, Error *error) {
    *a = (AssistantFile){0};
    AdapterFile *file = &a->file;
    if (!adapter_file_open(path, family, file, error))
        return false;
    if (file->kind != &lora_kind)
        return fail(
            error,
            "%s is a %s, and an assistant must be a LoRA; make a model of it with `dit-lora merge`, and "
            "train on that",
            tensor_files_label(file->tensors), file->kind->title);
    for (const AdapterFileLayer *layer = file->layers; layer < file->layers + file->layer_count; layer++) {
        if (!check_finite(layer, error))
            return false;
        APPEND(a->assistant.layers, a->assistant.layer_count,
               (AssistantLayer){layer->module, layer->inputs, layer->outputs, layer->rank,
                                layer->parts[LORA_B].count / layer->outputs, layer->first_column,
                                .scale = (float)layer->scale});
    }
    return show_as_weights(file, error);
}

void assistant_file_close(AssistantFile *a) {
    free(a->assistant.layers);
    adapter_file_close(&a->file);
    *a = (AssistantFile){0};
}

bool assistant_file_bind(const AssistantFile *a, Runtime *runtime, Error *error) {
    NameList misfits = {0};
    for (int i = 0; i < a->assistant.layer_count; i++)
        if (!a->assistant.layers[i].is_used &&
            !adapter_file_layer_needs_references(&a->file, &a->file.layers[i]))
            name_list_add(&misfits, a->file.layers[i].parts[LORA_A].name);
    return adapter_file_refuse_misfits(&a->file, &misfits, "give an assistant that was made for this model",
                                       error) &&
           runtime_bind(runtime, ASSISTANT_COMPONENT, a->file.tensors, error);
}
