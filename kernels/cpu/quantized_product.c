// OP_QUANTIZED_GEMM: a panel of the weights is dequantized, and then takes part in an ordinary product.
// For fp8, a copy of x is rounded first. That gains no speed, but gives the errors that a GPU has.
#include "kernels/cpu/backend.h"
#include "kernels/cpu/fp8_rounding.h"
#include "kernels/cpu/parallel.h"
#include "kernels/quantized.h"

#define PANEL_BYTES (32 * MIB)
enum { TASK_ROWS = 16 };

static int64_t panel_bytes(const OpCall *call, int64_t cols) {
    return round_up(cols * call->in[0].cols * dtype_bytes(call->in[0].type), 256);
}

static int64_t panels_workspace_bytes(int threads, const OpCall *call) {
    int64_t cols = quantized_panel_cols(call, PANEL_BYTES), most = 0;
    for (int64_t first = 0; first < call->out[0].cols; first += cols) {
        QuantizedPanel panel = quantized_panel(call, first, min_i64(cols, call->out[0].cols - first));
        most = max_i64(most, product_workspace_bytes(threads, &panel.gemm));
    }
    return panel_bytes(call, cols) + most;
}

static int64_t rounded_bytes(const OpCall *call) {
    return call->params.quantized.in_fp8 ? panel_bytes(call, call->in[0].rows) : 0;
}

// The call that the panels come from. Any rounded x is at the start of the workspace.
static OpCall after_rounding(const OpCall *call) {
    OpCall rest = *call;
    rest.params.lora.margin = 0; // the low-rank term needs none here
    if (call->params.quantized.in_fp8) {
        rest.in[0].data = call->workspace;
        rest.in[0].stride = call->in[0].cols;
        rest.workspace = call->workspace ? (char *)call->workspace + rounded_bytes(call) : NULL;
    }
    return rest;
}

int64_t quantized_product_workspace_bytes(int threads, const OpCall *call) {
    OpCall rest = after_rounding(call);
    return rounded_bytes(call) + panels_workspace_bytes(threads, &rest);
}

typedef struct {
    const Kernels *kernels;
    QuantizedPanel panel;
} PanelJob;

static void dequantize_rows(const void *context, int64_t task, int worker) {
    (void)worker;
    const PanelJob *job = context;
    const Matrix *panel = &job->panel.gemm.in[1];
    int64_t first = task * TASK_ROWS, rows = min_i64(TASK_ROWS, panel->rows - first);
    QuantizedPart part = job->panel.part;
    part.codes = matrix_part(part.codes, first, rows, 0, part.codes.cols);
    Matrix values = matrix_part(*panel, first, rows, 0, panel->cols);
    job->kernels->dequantize(&part, &values);
}

static void run_panels(const Cpu *cpu, const OpCall *call) {
    int64_t cols = quantized_panel_cols(call, PANEL_BYTES);
    for (int64_t first = 0; first < call->out[0].cols; first += cols) {
        PanelJob job = {cpu->kernels, quantized_panel(call, first, min_i64(cols, call->out[0].cols - first))};
        OpCall *gemm = &job.panel.gemm;
        gemm->workspace = (char *)call->workspace + panel_bytes(call, cols);
        parallel_run(parallel_threads(cpu->threads, (double)(gemm->in[1].rows * gemm->in[1].cols)),
                     divide_up(gemm->in[1].rows, TASK_ROWS), dequantize_rows, &job);
        product_run(cpu, gemm);
    }
}

void quantized_product_run(const Cpu *cpu, const OpCall *call) {
    OpCall rest = after_rounding(call);
    if (call->params.quantized.in_fp8)
        round_to_fp8(cpu, call, &rest.in[0]);
    run_panels(cpu, &rest);
}
