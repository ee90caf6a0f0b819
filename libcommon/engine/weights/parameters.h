// What is trained, and what is kept about it between steps. All parameters lie end to end in a few flat
// arrays, the states, so that one op can update them all.
#pragma once

#include "base/dtype.h"

#include <jansson.h>
#include <stdbool.h>

// Arrays that have an element for each element of each parameter, all at the same offsets. They start at
// zero, and take memory only if a graph uses them. Padding between and inside parameters has no gradient.
typedef enum {
    STATE_WORKING, // what products read
    STATE_MASTER,  // an fp32 copy, where the working one is too coarse to update
    STATE_GRADIENT,
    STATE_MOMENT1,
    STATE_MOMENT2,
    STATE_PRODIGY_SUM,
    STATE_INITIAL,
    STATE_AVERAGE,
    STATE_AUX, // not such an array: it holds the side states
    STATE_COUNT
} StateKind;

// A trained tensor as files and optimizers know it. A parameter that one product reads may hold several.
typedef struct {
    char *name; // in the result: "transformer.x_embedder.lora_A.weight", or "x_embedder.weight"
    int64_t first_element;
    int64_t rows, cols, stride; // a vector is one row
    int rank;                   // with the next: its shape in a file
    int64_t shape[4];
} TrainedTensor;

// State of any other shape. It starts at zero, and checkpoints keep it by name.
typedef struct {
    char *name;
    DType type;
    int64_t rows, cols;
    int64_t first_element; // in STATE_AUX, in elements of its own type
} AuxState;

// One parameter's part of each flat state, with its padding.
typedef struct {
    int64_t first_element, elements;
    bool is_vector;
} Span;

typedef struct {
    StateKind master; // the one that an optimizer updates: STATE_MASTER or STATE_WORKING
    bool used[STATE_COUNT];
    DType types[STATE_COUNT]; // of the first three states from the start; of the others once used
    int64_t elements;         // of each flat state

    bool gradient_is_transient; // the graph that makes each part of it also uses it up

    Span *spans; // for each parameter
    int count;
    TrainedTensor *tensors; // in order of declaration
    int tensor_count;
    AuxState *sides;
    int side_count;
    int64_t aux_bytes;
    json_t *places, *tensor_numbers, *side_numbers; // hash tables, by name
} Parameters;

Parameters parameters_create(void); // all fp32
void parameters_release(Parameters *p);

// Before any is declared. With `fp32_master` the optimizer updates an fp32 copy, and otherwise the working
// one.
void parameters_set_precision(Parameters *p, DType working, bool fp32_master, DType gradient);

// Returns the parameter's first element; the same key gives the same place.
int64_t parameters_place(Parameters *p, const char *key, int64_t elements);
// Takes over the name. Returns the tensor's number, which is the earlier one if the name is known.
int parameters_add_tensor(Parameters *p, TrainedTensor tensor);
TrainedTensor *parameters_find(const Parameters *p, const char *name); // NULL if absent
// The number of the parameter that holds this element.
int parameters_at(const Parameters *p, int64_t element);
// The same name gives the same state.
const AuxState *parameters_add_aux(Parameters *p, const char *name, DType type, int64_t rows, int64_t cols);

// These two are for the flat states. One takes no memory until it is used, and then keeps its type.
void parameters_use_state(Parameters *p, StateKind kind, DType type);
int64_t parameters_state_bytes(const Parameters *p, StateKind kind);
// Without the padding.
int64_t parameters_trained_elements(const Parameters *p);
