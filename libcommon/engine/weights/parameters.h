// The trained parameters, with their gradients and optimizer state. Each kind of state is one flat array in
// which all parameters lie end to end, so that one op can update them all.
#pragma once

#include "base/dtype.h"
#include "base/pool.h"

#include <jansson.h>
#include <stdbool.h>

// A parameter has the same offset in every flat state. States start at zero, and take memory only if a graph
// uses them. Padding between and inside parameters has no gradient.
typedef enum {
    STATE_WORKING, // the copy of the weights that the forward pass reads
    STATE_MASTER,  // an fp32 copy, where the working one is too coarse to update
    STATE_GRADIENT,
    STATE_MOMENT1,
    STATE_MOMENT2,
    STATE_PRODIGY_SUM, // Prodigy's running sum of gradients, s
    STATE_INITIAL,     // the weights at the start, for Prodigy
    STATE_EMA,         // the EMA of the weights
    STATE_AUX,         // not a flat state: it holds the auxiliary states
    STATE_COUNT
} StateKind;

// A trained tensor as files and optimizers know it. One parameter may hold several, such as q, k and v.
typedef struct {
    char *name; // in the saved file: "transformer.x_embedder.lora_A.weight", or "x_embedder.weight"
    int64_t first_element;
    int64_t rows, cols, stride; // a vector is one row
    int rank;                   // its number of dimensions in a file, where it has `shape`
    int64_t shape[4];
} TrainedTensor;

// Auxiliary state, whose shape is not the parameters': Adafactor's factors, 8-bit moments, the loss scale. It
// starts at zero, and checkpoints keep it by name.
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
} ParameterSpan;

typedef struct {
    StateKind master;       // the one that an optimizer updates: STATE_MASTER or STATE_WORKING
    bool used[STATE_COUNT]; // by some graph, so that it needs memory
    // The types of the working copy, the master and the gradient are fixed up front; the others' by first
    // use.
    DType types[STATE_COUNT];
    int64_t elements; // of each flat state

    bool gradient_is_transient; // each parameter is updated in the backward pass, so no gradient is kept

    ParameterSpan *spans; // for each parameter
    int count;
    TrainedTensor *tensors; // in order of declaration
    int tensor_count;
    AuxState *aux;
    int aux_count;
    int64_t aux_bytes;
    json_t *span_index, *tensor_index, *aux_index; // hash tables from names to indices in those three arrays
    Pool names;
} Parameters;

// Looks a name up in such a hash table. If it is absent, it is added with the index `next`.
int name_index(json_t *table, const char *name, int next);

Parameters *parameters_create(void); // every state is fp32 at first
void parameters_destroy(Parameters *p);

// Call this before any parameter is declared. With `fp32_master` the optimizer updates an fp32 copy, and
// otherwise the working one.
void parameters_set_precision(Parameters *p, DType working, bool fp32_master, DType gradient);

// Declares a parameter, and returns its first element. The same key gives the same parameter.
int64_t parameters_declare(Parameters *p, const char *key, int64_t elements);
// Copies the name. Returns the tensor's number, which is the earlier one if the name is known.
int parameters_add_tensor(Parameters *p, TrainedTensor tensor);
TrainedTensor *parameters_find(const Parameters *p, const char *name); // NULL if absent
// The number of the parameter that holds this element.
int parameters_at(const Parameters *p, int64_t element);
// The same name gives the same state.
const AuxState *parameters_add_aux(Parameters *p, const char *name, DType type, int64_t rows, int64_t cols);

// Without the padding.
int64_t parameters_trained_elements(const Parameters *p);
