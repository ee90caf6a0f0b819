// The weight store: a description of every weight that the graphs name, and of where its values lie in the
// model's files. Graphs hold handles into it, never addresses. It also owns the trained parameters.
#pragma once

#include "engine/weights/base_precision.h"
#include "engine/weights/parameters.h"
#include "safetensors/safetensors.h"

typedef struct WeightStore WeightStore;

// How the parts of a weight, each a tensor in a file, make up one matrix.
typedef enum {
    LAYOUT_MATRIX, // each is [rows, cols]; they are stacked
    LAYOUT_VECTOR, // each is [rows]; they are joined into one row
    LAYOUT_CONV,   // one [rows, cols / CONV_TAPS, 3, 3], reordered so that channels come last
} WeightLayout;

enum { CONV_TAPS = 3 * 3 };

// What a weight holds of the matrix W [n, k] that its parts make up. kernels/quantized.h describes the last
// three.
typedef enum {
    VIEW_VALUES,
    VIEW_QUANTIZED,     // uint8 [n, the bytes of a quantized row]
    VIEW_ROW_NORMS,     // fp32 [n, 1], the L2 norm of each dequantized row
    VIEW_COLUMN_SCALES, // fp32 [1, k], for QUANT_ROTATED
} WeightView;

enum { WEIGHT_MAX_PARTS = 4 };

typedef struct {
    char *name;
    int64_t rows;
    const TensorInfo *source; // NULL until bound
} WeightPart;

typedef struct {
    char *component;
    WeightLayout layout;
    DType type;
    int64_t rows, cols; // a vector has one column
    WeightPart parts[WEIGHT_MAX_PARTS];
    int part_count;
    bool is_slow_to_read;  // if it is offloaded, it is converted once and kept in the spill area
    bool is_trained;       // it is only the initial value of a parameter
    int64_t first_element; // of that parameter
    WeightView view;
    // For views other than VIEW_VALUES.
    QuantFormat format;
    int64_t inputs;       // k
    int quantized;        // the handle of W's VIEW_QUANTIZED, in the views that accompany it
    float *column_scales; // cached in the VIEW_QUANTIZED by its first read
} Weight;

WeightStore *weights_create(void);
void weights_destroy(WeightStore *store); // accepts NULL

// Takes over the weight's strings. A weight that was declared before keeps its handle.
int weights_declare(WeightStore *store, Weight weight);
// The same for a frozen linear layer's matrix, which becomes a VIEW_QUANTIZED where its precision says so.
int weights_declare_linear(WeightStore *store, Weight weight, bool is_in_block);
// Declares another view of a VIEW_QUANTIZED.
int weights_declare_view(WeightStore *store, int quantized, WeightView view);
// Decides the precision of the component's linear layers, before any is declared. Those that `files` holds in
// fp8 stay so; `files` may be NULL, and it and `component` last until the graphs are built.
void weights_set_precision(WeightStore *store, const char *component, BasePrecision precision,
                           const TensorFiles *files);
// The precision that the declared layers actually have.
BasePrecision weights_precision(const WeightStore *store);
void weights_set_trained(WeightStore *store, int handle, int64_t first_element);
int weights_count(const WeightStore *store);
const Weight *weights_get(const WeightStore *store, int handle);

// Finds the tensors of the component's weights, and fails on the first that is absent or has another shape.
bool weights_bind(WeightStore *store, const char *component, const TensorFiles *files, Error *error);

// Elements [first, first + count) of the joined, converted weight. An unbound weight reads as random values.
bool weights_read(const WeightStore *store, int handle, int64_t first, int64_t count, void *to, DType type,
                  int threads, Error *error);
// The most host memory that reading takes, besides `to`.
int64_t weights_host_bytes(const WeightStore *store, int threads);

Parameters *weights_parameters(const WeightStore *store);
