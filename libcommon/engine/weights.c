#include "engine/weights.h"

#include "base/memory.h"

#include <assert.h>
#include <jansson.h>

struct WeightStore {
    Weight *weights;
    int count;
    json_t *handles; // a hash table
    Parameters parameters;
};

WeightStore *weights_create(void) {
    WeightStore *store = NEW(WeightStore, 1);
    store->handles = json_object();
    store->parameters = parameters_create();
    return store;
}

static void release_weight(Weight *weight) {
    free(weight->component);
    for (int i = 0; i < weight->part_count; i++)
        free(weight->parts[i].name);
}

void weights_destroy(WeightStore *store) {
    if (!store)
        return;
    for (int i = 0; i < store->count; i++)
        release_weight(&store->weights[i]);
    free(store->weights);
    json_decref(store->handles);
    parameters_release(&store->parameters);
    free(store);
}

int weights_declare(WeightStore *store, Weight weight) {
    char *key = string_format("%s/%s/%d/%s", weight.component, weight.parts[0].name, weight.part_count,
                              dtype_name(weight.type));
    const json_t *known = json_object_get(store->handles, key);
    int handle = known ? (int)json_integer_value(known) : store->count;
    if (known) {
        assert(store->weights[handle].rows == weight.rows && store->weights[handle].cols == weight.cols);
        release_weight(&weight);
    } else {
        json_object_set_new(store->handles, key, json_integer(handle));
        APPEND(store->weights, store->count, weight);
    }
    free(key);
    return handle;
}

int weights_count(const WeightStore *store) {
    return store->count;
}

const Weight *weights_get(const WeightStore *store, int handle) {
    return &store->weights[handle];
}

static bool bind_part(const Weight *weight, WeightPart *part, const TensorFiles *files, Error *error) {
    int64_t shape[TENSOR_MAX_RANK] = {part->rows, weight->cols, 1, 1};
    int rank = weight->layout == LAYOUT_VECTOR ? 1 : 2;
    const TensorInfo *found = tensor_files_find(files, part->name);
    if (weight->layout == LAYOUT_CONV) {
        rank = 4;
        shape[1] = weight->cols / 9;
        shape[2] = shape[3] = 3;
    } else if (weight->layout == LAYOUT_MATRIX && found && found->rank == 4) {
        rank = 4; // a 1 x 1 convolution
    }
    return tensor_files_require(files, part->name, rank, shape, &part->source, error);
}

bool weights_bind(WeightStore *store, const char *component, const TensorFiles *files, Error *error) {
    for (int w = 0; w < store->count; w++) {
        Weight *weight = &store->weights[w];
        if (strcmp(weight->component, component) != 0)
            continue;
        for (int i = 0; i < weight->part_count; i++)
            if (!bind_part(weight, &weight->parts[i], files, error))
                return false;
    }
    return true;
}

Parameters *weights_parameters(WeightStore *store) {
    return &store->parameters;
}

int64_t weights_state_bytes(const WeightStore *store, StateKind kind) {
    return parameters_state_bytes(&store->parameters, kind);
}
