// OP_INT8_GEMM has two engines, which give the same bits. Ours is one kernel. The other has cuBLASLt write
// int32 sums, a panel of columns at a time, and finishes them in a second kernel.
#include "kernels/cuda/int8.h"

#include "base/memory.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/fallback.h"
#include "kernels/cuda/inspect.h"
#include "kernels/cuda/transpose_codes.h"
#include "kernels/cuda/workspace.h"

#include <math.h>

typedef enum { ENGINE_OWN, ENGINE_PANELS, ENGINE_COUNT } Engine;

typedef struct {
    Engine engine;
    bool tried;
} Choice;

// Below this, launches take most of the time, and ours makes fewer.
static const double least_timed_flops = 1e9;
enum { TIMED_RUNS = 3 };

// The int32 sums for the output's columns from `first` on. cuBLASLt takes int8 only with the depth along the
// rows of both operands, so the backward product takes a transposed copy of its weights.
static Product panel_of(const OpCall *call, const Int8Product *p, int64_t first) {
    Int8Layout layout = int8_layout(call);
    int64_t cols = min_i64(layout.cols, p->out.cols - first);
    return (Product){.a = p->x,
                     .b = p->backward ? workspace_matrix(call, layout.transposed, DTYPE_U8, cols, p->x.cols)
                                      : matrix_part(p->w, first, cols, 0, p->x.cols),
                     .out = workspace_matrix(call, layout.sums, DTYPE_I32, p->x.rows, cols),
                     .params = {.transpose_b = true, .alpha = 1},
                     .count = 1};
}

static bool multiply(Gpu *gpu, const OpCall *call, const Int8Product *p, Engine engine, Error *error) {
    if (engine == ENGINE_OWN)
        return gpu_multiply_int8(gpu, p, error);
    for (int64_t first = 0; first < p->out.cols; first += int8_layout(call).cols) {
        Product panel = panel_of(call, p, first);
        Matrix columns = matrix_part(p->w, 0, p->w.rows, first, panel.out.cols);
        if ((p->backward && !gpu_transpose_codes(gpu, panel.b, NULL, columns, error)) ||
            !blas_multiply(gpu, &panel, error) || !gpu_finish_int8(gpu, p, panel.out, first, error))
            return false;
    }
    return true;
}

static Choice *choice_of(Gpu *gpu, const Int8Product *p) {
    TableKey key = {
        {p->out.rows, p->out.cols, p->x.cols, p->backward, p->accumulate, p->out.type, p->left.cols}};
    Choice *choice = table_value(&gpu->int8_choices, &key, sizeof *choice);
    if (gpu->portable || !int8_has_own_product(&gpu->device.info))
        choice->engine = ENGINE_PANELS;
    return choice;
}

// Gives every operand the same noise each time, runs the engine, and returns a hash of the output.
static bool fingerprint(Gpu *gpu, const OpCall *call, const Int8Product *p, Engine engine, uint32_t *hash,
                        Error *error) {
    int64_t k = quantized_inputs(call);
    Matrix row_scales = {quant_scales(&p->w, QUANT_ROTATED, k, 0), DTYPE_F32, p->w.rows, 1, p->w.stride / 4};
    Matrix steps = {p->steps, DTYPE_F32, 1, p->x.rows, p->x.rows};
    const Matrix operands[] = {p->x,   p->w,    row_scales,   steps,        p->column_scales, p->bias,
                               p->out, p->left, p->rights[0], p->rights[1], p->rights[2],     p->rights[3]};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        // Small steps keep the sums from drowning the other addends, or overflowing fp16.
        float largest = operands[i].data == p->steps ? 1e-5F : 1;
        if (!inspect_fill(gpu, operands[i], largest, (uint64_t)i, error))
            return false;
    }
    return multiply(gpu, call, p, engine, error) && inspect_hash(gpu, &p->out, hash, error);
}

// The engines take turns, since the clocks of an idle card are still rising. A tie goes to ours.
static bool choose_faster(Gpu *gpu, const OpCall *call, const Int8Product *p, Choice *choice, Error *error) {
    const char *doing = "timing a product";
    cudaStream_t stream = gpu->streams[STREAM_COMPUTE];
    cudaEvent_t start = NULL, end = NULL;
    float least_ms[ENGINE_COUNT] = {INFINITY, INFINITY};
    bool ok = gpu_check(cudaEventCreateWithFlags(&start, cudaEventDefault), doing, error) &&
              gpu_check(cudaEventCreateWithFlags(&end, cudaEventDefault), doing, error);
    for (int run = 0; ok && run < TIMED_RUNS * ENGINE_COUNT; run++) {
        Engine engine = run % ENGINE_COUNT;
        float ms = 0;
        ok = gpu_check(cudaEventRecord(start, stream), doing, error) &&
             multiply(gpu, call, p, engine, error) && gpu_check(cudaEventRecord(end, stream), doing, error) &&
             gpu_synchronize(gpu, error) && gpu_check(cudaEventElapsedTime(&ms, start, end), doing, error);
        least_ms[engine] = fminf(least_ms[engine], ms);
    }
    choice->engine = least_ms[ENGINE_PANELS] < least_ms[ENGINE_OWN] ? ENGINE_PANELS : ENGINE_OWN;
    if (start)
        cudaEventDestroy(start);
    if (end)
        cudaEventDestroy(end);
    return ok;
}

// cuBLASLt's sums are checked against fp64, and our product against those, over the whole output.
static bool warm_up(Gpu *gpu, const OpCall *call, const Int8Product *p, Error *error) {
    for (int64_t first = 0; first < p->out.cols; first += int8_layout(call).cols) {
        Product panel = panel_of(call, p, first);
        if (!blas_warm_up(gpu, &panel, error))
            return false;
    }
    Choice *choice = choice_of(gpu, p);
    if (choice->tried || choice->engine == ENGINE_PANELS)
        return true;
    choice->tried = true;
    uint32_t hashes[ENGINE_COUNT];
    for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
        if (!fingerprint(gpu, call, p, engine, &hashes[engine], error))
            return false;
    if (hashes[ENGINE_OWN] == hashes[ENGINE_PANELS])
        return op_flops(call) < least_timed_flops || choose_faster(gpu, call, p, choice, error);
    choice->engine = ENGINE_PANELS;
    gpu_fall_back(gpu, "",
                  "dit's int8 kernel gives wrong values for a %lld x %lld x %lld product; cuBLASLt takes it, "
                  "which may be slower",
                  (long long)p->out.rows, (long long)p->out.cols, (long long)p->x.cols);
    return true;
}

static Int8Product product_of(const OpCall *call, int64_t row, int64_t rows) {
    Int8Layout layout = int8_layout(call);
    Int8Product p = {.x = workspace_matrix(call, layout.x, DTYPE_U8, rows, call->in[0].cols),
                     .w = call->in[1],
                     .bias = call->in[2],
                     .column_scales = call->in[3],
                     .out = matrix_part(call->out[0], row, rows, 0, call->out[0].cols),
                     .steps = workspace_matrix(call, layout.steps, DTYPE_F32, 1, rows).data,
                     .backward = call->params.quantized.backward,
                     .accumulate = call->params.quantized.accumulate,
                     .lora = call->params.lora};
    if (op_has_term(call))
        p.left = matrix_part(call->in[IN_TERM_LEFT], row, rows, 0, call->in[IN_TERM_LEFT].cols);
    memcpy(p.rights, &call->in[IN_TERM_RIGHT], sizeof p.rights);
    return p;
}

bool gpu_int8_gemm(Gpu *gpu, const OpCall *call, bool warming, Error *error) {
    if (gpu->int8_is_wrong)
        return fail(error,
                    "an int8 product gave wrong values in the self-check; leave out --matmul-precision, or "
                    "update the driver, run make gpu-check and report its result");
    Int8Layout layout = int8_layout(call);
    Matrix x = call->in[0], scales = call->in[3];
    int rotation = rotation_width(x.cols);
    bool ok = true;
    if (call->params.quantized.backward) {
        // Every row of dy needs all of W's row scales, which lie a row of W apart.
        scales = workspace_matrix(call, layout.row_scales, DTYPE_F32, 1, x.cols);
        rotation = QUANT_GROUP;
        ok = warming || gpu_gather_row_scales(gpu, scales, call->in[1], quantized_inputs(call), error);
    }
    for (int64_t row = 0; ok && row < x.rows; row += layout.rows) {
        Int8Product p = product_of(call, row, min_i64(layout.rows, x.rows - row));
        ok = warming ? warm_up(gpu, call, &p, error)
                     : gpu_round_to_int8(gpu, p.x, p.steps, matrix_part(x, row, p.x.rows, 0, x.cols), scales,
                                         rotation, error) &&
                           multiply(gpu, call, &p, choice_of(gpu, &p)->engine, error);
    }
    return ok;
}
