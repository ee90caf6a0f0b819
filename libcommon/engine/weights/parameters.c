#include "engine/weights/parameters.h"

#include "base/json.h"
#include "base/memory.h"

#include <assert.h>

// 128 elements are at least 256 bytes in any state, which fast GEMMs need.
enum { PARAMETER_ALIGNMENT = 128, AUX_ALIGNMENT_BYTES = 256 };

int name_index(json_t *table, const char *name, int next) {
    if (!json_object_get(table, name))
        json_object_set_new(table, name, json_integer(next));
    return (int)json_get_int(table, name);
}

Parameters *parameters_create(void) {
    Parameters *p = NEW(Parameters, 1);
    p->span_index = json_object();
    p->tensor_index = json_object();
    p->aux_index = json_object();
    return p;
}

void parameters_destroy(Parameters *p) {
    pool_free(&p->names);
    free(p->tensors);
    free(p->aux);
    free(p->spans);
    json_decref(p->aux_index);
    json_decref(p->span_index);
    json_decref(p->tensor_index);
    free(p);
}

void parameters_set_precision(Parameters *p, DType working, bool fp32_master, DType gradient) {
    assert(!p->elements);
    p->master = fp32_master && working != DTYPE_F32 ? STATE_MASTER : STATE_WORKING;
    p->types[STATE_WORKING] = working;
    p->types[STATE_GRADIENT] = gradient;
}

int64_t parameters_declare(Parameters *p, const char *key, int64_t elements) {
    int number = name_index(p->span_index, key, p->count);
    if (number == p->count) {
        APPEND(p->spans, p->count,
               (ParameterSpan){p->elements, .elements = round_up(elements, PARAMETER_ALIGNMENT)});
        p->elements += p->spans[number].elements;
    }
    return p->spans[number].first_element;
}

// A binary search.
int parameters_at(const Parameters *p, int64_t element) {
    int found = 0;
    for (int past = p->count; past - found > 1;) {
        int middle = (found + past) / 2;
        if (p->spans[middle].first_element <= element)
            found = middle;
        else
            past = middle;
    }
    return found;
}

int parameters_add_tensor(Parameters *p, TrainedTensor tensor) {
    int number = name_index(p->tensor_index, tensor.name, p->tensor_count);
    if (number == p->tensor_count) {
        tensor.name = pool_copy(&p->names, tensor.name);
        APPEND(p->tensors, p->tensor_count, tensor);
        p->spans[parameters_at(p, tensor.first_element)].is_vector = tensor.rank == 1;
    }
    return number;
}

TrainedTensor *parameters_find(const Parameters *p, const char *name) {
    const json_t *number = json_object_get(p->tensor_index, name);
    return number ? &p->tensors[json_integer_value(number)] : NULL;
}

const AuxState *parameters_add_aux(Parameters *p, const char *name, DType type, int64_t rows, int64_t cols) {
    int number = name_index(p->aux_index, name, p->aux_count);
    if (number == p->aux_count) {
        APPEND(p->aux, p->aux_count,
               (AuxState){pool_copy(&p->names, name), type, rows, cols, p->aux_bytes / dtype_bytes(type)});
        p->aux_bytes += round_up(rows * cols * dtype_bytes(type), AUX_ALIGNMENT_BYTES);
    }
    return &p->aux[number];
}

int64_t parameters_trained_elements(const Parameters *p) {
    int64_t count = 0;
    for (int i = 0; i < p->tensor_count; i++)
        count += p->tensors[i].rows * p->tensors[i].cols;
    return count;
}
