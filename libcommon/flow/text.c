#include "flow/text.h"

#include "base/memory.h"
#include "cache-format/keys.h"

TextBatch text_batch_create(const TransformerConfig *config, TextKind kind, int64_t tokens, DType type,
                            int64_t samples) {
    TextBatch batch = {0};
    for (const TextTensor *listed = config->text; listed->name; listed++) {
        if (listed->kind != kind)
            continue;
        CacheTensor *tensor = &batch.tensors[batch.count++];
        *tensor = kind == TEXT_SEQUENCE ? (CacheTensor){"", type, 2, {tokens, listed->width}, NULL}
                                        : (CacheTensor){"", type, 1, {listed->width}, NULL};
        snprintf(tensor->name, sizeof tensor->name, "%s", listed->name);
        tensor->data = NEW(char, (samples * cache_tensor_elements(tensor) * dtype_bytes(type)));
    }
    return batch;
}

void text_batch_release(TextBatch *batch) {
    for (int i = 0; i < batch->count; i++)
        free(batch->tensors[i].data);
    *batch = (TextBatch){0};
}

int64_t text_elements(const TransformerConfig *config, TextKind kind, int64_t tokens) {
    int64_t width = 0;
    for (const TextTensor *listed = config->text; listed->name; listed++)
        width += listed->kind == kind ? listed->width : 0;
    return kind == TEXT_SEQUENCE ? tokens * width : width;
}

bool text_batch_read(const TextBatch *text, Cache *cache, const char *caption, Error *error) {
    return !text->count ||
           cache_read(cache, CACHE_TEXTS, cache_text_key(cache, caption), text->tensors, text->count, error);
}

TextBatch text_batch_view(const TextBatch *batch, int64_t index) {
    TextBatch view = *batch;
    for (CacheTensor *tensor = view.tensors; tensor < view.tensors + view.count; tensor++)
        tensor->data =
            (char *)tensor->data + index * cache_tensor_elements(tensor) * dtype_bytes(tensor->type);
    return view;
}

TextBatch text_batch_head(const TextBatch *batch, int64_t tokens) {
    TextBatch head = *batch;
    for (CacheTensor *tensor = head.tensors; tensor < head.tensors + head.count; tensor++)
        if (tensor->rank > 1)
            tensor->shape[0] = tokens;
    return head;
}

void text_batch_set(const TextBatch *batch, int64_t samples, int64_t index, const TextBatch *text) {
    for (int i = 0; i < text->count; i++) {
        const CacheTensor *from = &text->tensors[i], *to = &batch->tensors[i];
        int64_t width = from->shape[from->rank - 1], row_bytes = width * dtype_bytes(from->type);
        for (int64_t token = 0; token < cache_tensor_elements(to) / width; token++) {
            char *row = (char *)to->data + (token * samples + index) * row_bytes;
            if (token < cache_tensor_elements(from) / width)
                memcpy(row, (const char *)from->data + token * row_bytes, (size_t)row_bytes);
            else
                memset(row, 0, (size_t)row_bytes);
        }
    }
}

bool text_batch_write(const TextBatch *batch, Runtime *runtime, const Graph *g, Error *error) {
    for (const CacheTensor *tensor = batch->tensors; tensor < batch->tensors + batch->count; tensor++)
        if (!runtime_write(runtime, g, tensor->name, tensor->data, tensor->type, error))
            return false;
    return true;
}
