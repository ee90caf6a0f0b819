#include "engine/weights/parameters.h"

#include "base/memory.h"

#include <assert.h>

// In bytes, even for a 16-bit state, this is the alignment that products like.
enum { PARAMETER_ALIGNMENT = 128, SIDE_ALIGNMENT_BYTES = 256 };

Parameters parameters_create(void) {
    return (Parameters){.master = STATE_WORKING,
                        .places = json_object(),
                        .tensor_numbers = json_object(),
                        .side_numbers = json_object()};
}

void parameters_release(Parameters *p) {
    for (int i = 0; i < p->tensor_count; i++)
        free(p->tensors[i].name);
    for (int i = 0; i < p->side_count; i++)
        free(p->sides[i].name);
    free(p->tensors);
    free(p->sides);
    free(p->spans);
    json_decref(p->side_numbers);
    json_decref(p->places);
    json_decref(p->tensor_numbers);
}

void parameters_set_precision(Parameters *p, DType working, bool fp32_master, DType gradient) {
    assert(!p->elements);
    p->master = fp32_master && working != DTYPE_F32 ? STATE_MASTER : STATE_WORKING;
    p->types[STATE_WORKING] = working;
    p->types[STATE_GRADIENT] = gradient;
}

int64_t parameters_place(Parameters *p, const char *key, int64_t elements) {
    const json_t *known = json_object_get(p->places, key);
    if (known)
        return json_integer_value(known);
    int64_t first = p->elements;
    json_object_set_new(p->places, key, json_integer(first));
    p->elements += round_up(elements, PARAMETER_ALIGNMENT);
    APPEND(p->spans, p->count, (Span){first, .elements = p->elements - first});
    return first;
}

int parameters_at(const Parameters *p, int64_t element) {
    int found = 0;
    for (int past = p->count; past - found > 1;) {
        int middle = (found + past) / 2;
        *(p->spans[middle].first_element <= element ? &found : &past) = middle;
    }
    return found;
}

int parameters_add_tensor(Parameters *p, TrainedTensor tensor) {
    const json_t *known = json_object_get(p->tensor_numbers, tensor.name);
    if (known) {
        free(tensor.name);
        return (int)json_integer_value(known);
    }
    json_object_set_new(p->tensor_numbers, tensor.name, json_integer(p->tensor_count));
    APPEND(p->tensors, p->tensor_count, tensor);
    p->spans[parameters_at(p, tensor.first_element)].is_vector = tensor.rank == 1;
    return p->tensor_count - 1;
}

TrainedTensor *parameters_find(const Parameters *p, const char *name) {
    const json_t *number = json_object_get(p->tensor_numbers, name);
    return number ? &p->tensors[json_integer_value(number)] : NULL;
}

const AuxState *parameters_add_aux(Parameters *p, const char *name, DType type, int64_t rows, int64_t cols) {
    const json_t *known = json_object_get(p->side_numbers, name);
    if (known)
        return &p->sides[json_integer_value(known)];
    json_object_set_new(p->side_numbers, name, json_integer(p->side_count));
    AuxState side = {string_format("%s", name), type, rows, cols, p->aux_bytes / dtype_bytes(type)};
    p->aux_bytes += round_up(rows * cols * dtype_bytes(type), SIDE_ALIGNMENT_BYTES);
    APPEND(p->sides, p->side_count, side);
    return &p->sides[p->side_count - 1];
}

void parameters_use_state(Parameters *p, StateKind kind, DType type) {
    assert(p->types[kind] == type || !(p->used[kind] || kind <= STATE_GRADIENT));
    p->used[kind] = true;
    p->types[kind] = type;
}

int64_t parameters_state_bytes(const Parameters *p, StateKind kind) {
    return p->used[kind] ? p->elements * dtype_bytes(p->types[kind]) : 0;
}

int64_t parameters_trained_elements(const Parameters *p) {
    int64_t count = 0;
    for (int i = 0; i < p->tensor_count; i++)
        count += p->tensors[i].rows * p->tensors[i].cols;
    return count;
}
