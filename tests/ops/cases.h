// The table of op cases. A case is a call without addresses or strides, and a recipe for its values.
#pragma once

#include "kernels/ops.h"

enum { OPERAND_COUNT = OP_MAX_INPUTS + OP_MAX_OUTPUTS };

// Operands with the same letter share a type, and a case runs with every letter as fp32, bf16 and fp16.
typedef enum { TYPE_F32, TYPE_I32, TYPE_U8, TYPE_A, TYPE_B, TYPE_C, TYPE_D } TypeRule;
enum { TYPE_LETTERS = 4 };

typedef enum {
    FILL_NONE,       // an output that the op only writes
    FILL_NORMAL,     // mean + deviation * a standard normal value
    FILL_POSITIVE,   // the magnitude of that
    FILL_EXTREME,    // from denormal to 1e12, of both signs
    FILL_ANGLES,     // cos, sin, cos, sin, ...
    FILL_INDICES,    // rows of the first input, its last row among them
    FILL_QUANTIZED,  // 0 to 255
    FILL_FULL_SCALE, // an x that loses nothing when its int8 or fp8 product rounds it, from normal values
    FILL_GIVEN,      // `values`
    FILL_FORWARD,    // what attention gives for the first three inputs
} Fill;

typedef struct {
    int64_t rows, cols;
    TypeRule type;
    Fill fill;
    double mean, deviation;
    float values[UPDATE_SETTING_COUNT];
    bool dense;
    int64_t spare_rows, spare_cols; // a margin, which the op may overwrite
} Operand;

typedef struct {
    char name[96];
    OpKind kind;
    OpParams params;
    Operand in[OP_MAX_INPUTS], out[OP_MAX_OUTPUTS];
    int overwrites;   // 1 + the input that is the same matrix as the first output, or 0
    bool far;         // also runs with its last rows more than 2^31 elements from its first
    bool large;       // runs in fewer layouts
    bool rough;       // too steep for finite differences
    bool overflows;   // a quantized product whose x has an infinity in row 1, and a NaN in row 2
    bool coarse;      // rounds stochastically or to codes, and must nearly always round as the reference does
    int roundings;    // of values near 1 to the inputs' type, beyond the output's own
    double tolerance; // replaces the usual allowance for fp32 arithmetic
} Case;

typedef struct {
    Case *items;
    int64_t count;
} CaseList;

// Free `items`.
CaseList cases_list(void);

// Operands by one index: the inputs, then the outputs.
static inline const Operand *case_operand(const Case *c, int index) {
    return index < OP_MAX_INPUTS ? &c->in[index] : &c->out[index - OP_MAX_INPUTS];
}

static inline Matrix *call_operand(OpCall *call, int index) {
    return index < OP_MAX_INPUTS ? &call->in[index] : &call->out[index - OP_MAX_INPUTS];
}
