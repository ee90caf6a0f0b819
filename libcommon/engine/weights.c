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

void weights_set_trained(WeightStore *store, int handle, int64_t first_element) {
    store->weights[handle].is_trained = true;
    store->weights[handle].first_element = first_element;
}

int weights_count(const WeightStore *store) {
    return store->count;
}

const Weight *weights_get(const WeightStore *store, int handle) {
    return &store->weights[handle];
}

// Whether it is the matrix in another shape: a convolution that is applied as a product, or a table in a
// batch of 1.
static bool is_reshaped(const TensorInfo *found, int64_t rows, int64_t cols) {
    return found && found->count == rows * cols &&
           ((found->rank == 4 && found->shape[0] == rows) ||
            (found->rank == 3 && found->shape[0] == 1 && found->shape[1] == rows));
}

static bool bind_part(WeightStore *store, const Weight *weight, WeightPart *part, const TensorFiles *files,
                      Error *error) {
    int64_t shape[TENSOR_MAX_RANK] = {part->rows, weight->cols, 3, 3};
    int rank = weight->layout == LAYOUT_VECTOR ? 1 : 2;
    const TensorInfo *found = tensor_files_find(files, part->name);
    if (weight->layout == LAYOUT_CONV) {
        rank = 4;
        shape[1] /= 9;
    } else if (weight->layout == LAYOUT_MATRIX && is_reshaped(found, part->rows, weight->cols)) {
        rank = found->rank;
        memcpy(shape, found->shape, sizeof shape);
    }
    if (weight->is_trained) {
        TrainedTensor *trained = parameters_find(&store->parameters, part->name);
        trained->rank = rank;
        memcpy(trained->shape, shape, sizeof trained->shape);
    }
    return tensor_files_require(files, part->name, rank, shape, &part->source, error);
}

bool weights_bind(WeightStore *store, const char *component, const TensorFiles *files, Error *error) {
    for (int w = 0; w < store->count; w++) {
        Weight *weight = &store->weights[w];
        if (strcmp(weight->component, component) != 0)
            continue;
        for (int i = 0; i < weight->part_count; i++)
            if (!bind_part(store, weight, &weight->parts[i], files, error))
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
