// The weight store: a description of every weight that the graphs name, and of where its values lie in the
// model's files. Graphs hold handles into it, never addresses. It also owns the trained parameters.
#pragma once

#include "engine/weights/base_precision.h"
#include "engine/weights/parameters.h"
#include "kernels/ops.h"
#include "safetensors/safetensors.h"

// How the parts of a weight, each a tensor in a file, make up one matrix.
typedef enum {
    LAYOUT_MATRIX, // each is [rows, cols]; they are stacked
    LAYOUT_VECTOR, // each is [rows]; they are joined into one row
    // One [rows, cols / CONV_TAPS, 3, 3], reordered so that channels come last. A causal 3D kernel has a time
    // axis before those two, and only its last slice meets a single frame.
    LAYOUT_CONV,
} WeightLayout;

enum { CONV_TAPS = 3 * 3 };

// Which tensor a weight is, of those that can be computed from the matrix W [n, k] that its parts make up.
// Each form is a weight of its own, with its own handle and memory. kernels/quantized.h describes the last
// three.
typedef enum {
    FORM_VALUES,
    FORM_QUANTIZED,     // uint8 [n, the bytes of a quantized row]
    FORM_ROW_NORMS,     // fp32 [n, 1], the L2 norm of each dequantized row
    FORM_COLUMN_SCALES, // fp32 [1, k], for QUANT_ROTATED
} WeightForm;

enum { WEIGHT_MAX_PARTS = 4 };

// One tensor in the model's files. A weight joins several when layers such as q, k and v share one product.
typedef struct {
    char *name;
    int64_t rows;
    const TensorInfo *source; // NULL until bound
} WeightPart;

// A matrix that is in no file, since each element follows from a few sizes.
typedef struct {
    float (*element)(const int64_t *sizes, int64_t row, int64_t col);
    int64_t sizes[4];
} Constant;

typedef struct {
    const char *component;
    WeightLayout layout;
    DType type;
    // A vector is [length, 1] here, so that its parts stack by rows. Graphs see it as [1, length].
    int64_t rows, cols;
    int64_t margin_rows, margin_cols; // spare, on the device; see engine/graph/margins.h
    WeightPart parts[WEIGHT_MAX_PARTS];
    int part_count;
    // Reading it means quantizing it, so if it is offloaded it is read once and kept in the spill area.
    bool is_slow_to_read;
    bool is_trained;       // it is only the initial value of a parameter
    int64_t first_element; // that parameter's offset in the states
    Constant constant;     // if it has an `element`, the weight is never bound
    WeightForm form;
    // For the forms other than FORM_VALUES.
    QuantFormat format;
    bool in_fp8;          // whether its products round x to fp8 too
    int64_t in_features;  // W's columns, k; `cols` is the width of this form
    int quantized_handle; // of W's FORM_QUANTIZED
    float *column_scales; // cached in the FORM_QUANTIZED by its first read
} Weight;

// With its margins.
static inline int64_t weight_elements(const Weight *w) {
    return (w->rows + w->margin_rows) * (w->cols + w->margin_cols);
}

// How one component's frozen linear layers are quantized. Layers that are stored as fp8 in `files` stay fp8.
// `files` may be NULL. The pointers must last until the graphs are built.
typedef struct {
    const char *component;
    BasePrecision precision;
    const TensorFiles *files;
} Quantization;

typedef struct {
    Weight *weights; // by handle
    int count;
    json_t *handles; // a hash table, from a key that identifies each weight
    Parameters *parameters;
    Pool strings; // the names of its weights and of its graphs' components, scopes, inputs and outputs

    Quantization quantization; // what was asked for; set it before any layer is declared
    BasePrecision precision;   // what came of it, for reports: the coarsest that any declared layer has
    bool has_margins;          // whether the device gains from them; set it before any graph is built
} WeightStore;

WeightStore *weights_create(void);
void weights_destroy(WeightStore *store); // accepts NULL

// Takes over the names of the parts; the component must outlive the store. A weight that was declared before
// keeps its handle.
int weights_declare(WeightStore *store, Weight weight);
// The same for a frozen linear layer's matrix, which becomes a FORM_QUANTIZED where its precision says so.
int weights_declare_linear(WeightStore *store, Weight weight, bool is_in_block);
// Declares another form of a FORM_QUANTIZED.
int weights_declare_form(WeightStore *store, int quantized, WeightForm form);

// Finds the tensors of the component's weights, and fails on the first that is absent or has another shape.
bool weights_bind(WeightStore *store, const char *component, const TensorFiles *files, Error *error);

// Elements [first, first + count) of the joined, converted weight. They count its margins, which read as
// anything. An unbound weight reads as random values.
// The first read of a QUANT_ROTATED weight caches its column scales in the store, under a lock.
bool weights_read(const WeightStore *store, int handle, int64_t first, int64_t count, void *to, DType type,
                  int threads, Error *error);
// The most host memory that reading takes, besides `to`.
int64_t weights_host_bytes(const WeightStore *store, int threads);
