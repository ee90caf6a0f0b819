#include "tests/sim/libraries/product.h"

#include "base/fp8.h"
#include "base/memory.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"

#include <dnnl.h>

enum { SPLIT_DEPTH = 256, POISONED_WORKSPACE_BYTES = 64 * 1024 };

DType sim_dtype(cudaDataType type) {
    if (type != CUDA_R_32F && type != CUDA_R_16BF && type != CUDA_R_16F)
        sim_stop("cudaDataType %d is not simulated", type);
    return type == CUDA_R_32F ? DTYPE_F32 : type == CUDA_R_16BF ? DTYPE_BF16 : DTYPE_F16;
}

bool sim_is_fp8(cudaDataType type) {
    return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2;
}

int64_t sim_type_bytes(cudaDataType type) {
    return type == CUDA_R_8I || sim_is_fp8(type) ? 1 : type == CUDA_R_32I ? 4 : dtype_bytes(sim_dtype(type));
}

static int64_t element_bytes(const SimOperand *operand) {
    return sim_type_bytes(operand->type);
}

static int64_t depth_of(const SimProduct *p) {
    return p->transpose_a ? p->a.rows : p->a.cols;
}

// What the manual asks of int8 on tensor cores, in the ordinary layout.
static cublasStatus_t check_integers(const SimProduct *p) {
    const char *fault = NULL;
    if (p->a.type != CUDA_R_8I || p->b.type != CUDA_R_8I || p->c.type != CUDA_R_32I ||
        p->d.type != CUDA_R_32I)
        fault = "int8 inputs and an int32 output";
    else if (!p->transpose_a || p->transpose_b)
        fault = "A transposed, and B not";
    else if ((p->d.rows | depth_of(p) | p->a.ld | p->b.ld | p->c.ld | p->d.ld) % 4 != 0)
        fault = "m, k and the leading dimensions in multiples of 4";
    return fault ? sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: int32 sums need %s", p->call, fault)
                 : CUBLAS_STATUS_SUCCESS;
}

// Whether its columns, and the steps between them, are whole 16-byte pieces. No address is set at the
// heuristic.
static bool is_in_whole_pieces(const SimOperand *x) {
    return ((uintptr_t)x->data | (uint64_t)((x->rows | x->ld | x->batch_stride) * element_bytes(x))) % 16 ==
           0;
}

// What the manual asks of fp8 on Hopper.
static cublasStatus_t check_fp8(const SimProduct *p) {
    const char *fault = NULL;
    if (!sim_is_fp8(p->a.type) || !sim_is_fp8(p->b.type) ||
        (p->a.type == CUDA_R_8F_E5M2 && p->b.type == CUDA_R_8F_E5M2))
        fault = "two fp8 inputs, at least one of them e4m3";
    else if (p->compute_type != CUBLAS_COMPUTE_32F || p->c.type != p->d.type || element_bytes(&p->d) == 1)
        fault = "fp32 sums, and C and D of one wider type";
    else if (!p->transpose_a || p->transpose_b)
        fault = "A transposed, and B not";
    else if (!is_in_whole_pieces(&p->a) || !is_in_whole_pieces(&p->b) || !is_in_whole_pieces(&p->c) ||
             !is_in_whole_pieces(&p->d))
        fault = "m, k and the leading dimensions in multiples of 16 bytes";
    else if (p->bias && p->d.type == CUDA_R_32F)
        sim_stop("%s: an fp8 product with an fp32 output takes a bf16 bias, which is not simulated", p->call);
    return fault ? sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: fp8 products need %s", p->call, fault)
                 : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_types(const SimProduct *p) {
    cublasComputeType_t compute = p->compute_type;
    if (sim_is_fp8(p->a.type) || sim_is_fp8(p->b.type))
        return check_fp8(p);
    if (compute == CUBLAS_COMPUTE_32I)
        return check_integers(p);
    if (compute != CUBLAS_COMPUTE_32F && compute != CUBLAS_COMPUTE_32F_PEDANTIC &&
        compute != CUBLAS_COMPUTE_32F_FAST_TF32)
        sim_stop("%s: compute type %d is not simulated", p->call, compute);
    DType a = sim_dtype(p->a.type), b = sim_dtype(p->b.type);
    DType c = sim_dtype(p->c.type), d = sim_dtype(p->d.type);
    if (a != b || c != d || (d != a && d != DTYPE_F32) ||
        (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a != DTYPE_F32))
        return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: no product of %s and %s, plus %s, gives %s",
                          p->call, dtype_name(a), dtype_name(b), dtype_name(c), dtype_name(d));
    if (a == DTYPE_BF16 && sim_settings()->card->compute_capability < 80)
        return sim_refuse(CUBLAS_STATUS_ARCH_MISMATCH, "%s: bf16 needs sm_80", p->call);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t sim_product_check(const SimProduct *p) {
    const SimOperand *operands[] = {&p->a, &p->b, &p->c, &p->d};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        const SimOperand *x = operands[i];
        if (x->rows < 0 || x->cols < 0 || x->ld < max_i64(1, x->rows) || p->batch < 0)
            return sim_refuse(CUBLAS_STATUS_INVALID_VALUE, "%s: %c is %ld x %ld with leading dimension %ld",
                              p->call, 'A' + i, x->rows, x->cols, x->ld);
        if (x->cols > INT32_MAX || x->ld > INT32_MAX)
            return sim_refuse(CUBLAS_STATUS_NOT_SUPPORTED, "%s: a size of %c exceeds 32 bits", p->call,
                              'A' + i);
    }
    int64_t m = p->transpose_a ? p->a.cols : p->a.rows, n = p->transpose_b ? p->b.rows : p->b.cols;
    if (depth_of(p) != (p->transpose_b ? p->b.cols : p->b.rows) || p->c.rows != m || p->c.cols != n ||
        p->d.rows != m || p->d.cols != n)
        return sim_refuse(CUBLAS_STATUS_INVALID_VALUE, "%s: the shapes do not agree", p->call);
    return check_types(p);
}

void sim_round_to(DType type, float *values, int64_t count) {
    void *stored = memory_new(count, (size_t)dtype_bytes(type));
    dtype_convert(stored, type, values, DTYPE_F32, count);
    dtype_convert(values, DTYPE_F32, stored, type, count);
    free(stored);
}

void sim_round_to_tf32(float *values, int64_t count) {
    for (int64_t i = 0; i < count && sim_settings()->card->compute_capability >= 80; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits &= ~UINT32_C(0x1fff);
        memcpy(&values[i], &bits, sizeof bits);
    }
}

void sim_multiply(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k, const float *a,
                  const float *b, float *c) {
    if (dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', m, n, k, 1, a, transpose_a ? m : k, b,
                   transpose_b ? k : n, 0, c, n) != dnnl_success)
        sim_stop("oneDNN failed at a product of %ld x %ld x %ld", m, n, k);
}

static char *column_of(const SimOperand *x, int64_t matrix, int64_t column) {
    return (char *)x->data + (matrix * x->batch_stride + column * x->ld) * element_bytes(x);
}

// Terms `first` to `first + count` of each sum, dense and in fp32. They run along rows or along columns.
static void widen(const SimOperand *x, int64_t matrix, bool along_rows, int64_t first, int64_t count,
                  float *to) {
    int64_t rows = along_rows ? count : x->rows, cols = along_rows ? x->cols : count;
    const char *from = column_of(x, matrix, along_rows ? 0 : first);
    from += along_rows ? first * element_bytes(x) : 0;
    for (int64_t col = 0; col < cols; col++, to += rows, from += x->ld * element_bytes(x)) {
        if (!sim_is_fp8(x->type)) {
            dtype_convert(to, DTYPE_F32, from, sim_dtype(x->type), rows);
            continue;
        }
        const float *values = fp8_values(x->type == CUDA_R_8F_E4M3 ? FP8_E4M3 : FP8_E5M2);
        for (int64_t row = 0; row < rows; row++)
            to[row] = values[(uint8_t)from[row]];
    }
}

typedef struct {
    float *a, *b, *sums, *addend, *bias;
} Scratch;

// The first part adds C and the bias; each later part adds what the earlier ones left in D. C and the bias
// each join a sum that is already rounded, as in some of cuBLASLt's kernels.
static void store_part(const SimProduct *p, int64_t matrix, bool first_part, const Scratch *scratch) {
    int64_t m = p->d.rows;
    DType type = sim_dtype(p->d.type);
    float beta = first_part ? p->beta : 1;
    for (int64_t col = 0; col < p->d.cols; col++) {
        float *sums = scratch->sums + col * m;
        if (beta != 0)
            dtype_convert(scratch->addend, DTYPE_F32, column_of(first_part ? &p->c : &p->d, matrix, col),
                          type, m);
        for (int64_t row = 0; p->row_scales && row < m; row++)
            sums[row] *= p->row_scales[row] * p->column_scales[col];
        for (int64_t row = 0; row < m; row++)
            sums[row] *= p->alpha;
        if (beta != 0) {
            sim_round_to(type, sums, m);
            for (int64_t row = 0; row < m; row++)
                sums[row] += beta * scratch->addend[row];
        }
        if (first_part && p->bias) {
            sim_round_to(type, sums, m);
            for (int64_t row = 0; row < m; row++)
                sums[row] += scratch->bias[row];
        }
        dtype_convert(column_of(&p->d, matrix, col), type, sums, DTYPE_F32, m);
    }
}

static void run_product(const void *arguments) {
    const SimProduct *p = arguments;
    int64_t m = p->d.rows, n = p->d.cols, k = max_i64(0, depth_of(p) - p->wrong);
    int64_t part = p->rounds_partial_sums && p->d.type != CUDA_R_32F ? SPLIT_DEPTH : max_i64(k, 1);
    Scratch scratch = {NEW(float, (m * k)), NEW(float, (n * k)), NEW(float, (m * n)), NEW(float, m),
                       NEW(float, m)};
    if (p->workspace)
        memset(p->workspace, SIM_POISON, min_i64(p->workspace_bytes, POISONED_WORKSPACE_BYTES));
    if (p->bias)
        dtype_convert(scratch.bias, DTYPE_F32, p->bias, sim_dtype(p->d.type), m);
    for (int64_t matrix = 0; matrix < p->batch; matrix++)
        for (int64_t first = 0; first < max_i64(k, 1); first += part) {
            int64_t count = min_i64(part, k - first);
            widen(&p->a, matrix, p->transpose_a, first, count, scratch.a);
            widen(&p->b, matrix, !p->transpose_b, first, count, scratch.b);
            if (p->tf32 && p->a.type == CUDA_R_32F) {
                sim_round_to_tf32(scratch.a, m * count);
                sim_round_to_tf32(scratch.b, n * count);
            }
            if (count > 0) // read as row-major, every matrix is its transpose
                sim_multiply(p->transpose_b, p->transpose_a, n, m, count, scratch.b, scratch.a, scratch.sums);
            else
                memset(scratch.sums, 0, m * n * sizeof(float));
            store_part(p, matrix, first == 0, &scratch);
        }
    free(scratch.a);
    free(scratch.b);
    free(scratch.sums);
    free(scratch.addend);
    free(scratch.bias);
}

static void run_integer_product(const void *arguments) {
    const SimProduct *p = arguments;
    int64_t k = depth_of(p) - p->wrong;
    for (int64_t matrix = 0; matrix < p->batch; matrix++)
        for (int64_t col = 0; col < p->d.cols; col++)
            for (int64_t row = 0; row < p->d.rows; row++) {
                const int8_t *a = (int8_t *)column_of(&p->a, matrix, row),
                             *b = (int8_t *)column_of(&p->b, matrix, col);
                int32_t sum = 0;
#pragma omp simd reduction(+ : sum)
                for (int64_t i = 0; i < k; i++)
                    sum += a[i] * b[i];
                int32_t before = p->beta != 0 ? ((int32_t *)column_of(&p->c, matrix, col))[row] : 0;
                ((int32_t *)column_of(&p->d, matrix, col))[row] = (int32_t)p->alpha * sum + before;
            }
}

static int64_t span_bytes(const SimOperand *x, int64_t batch) {
    return ((batch - 1) * x->batch_stride + (x->cols - 1) * x->ld + x->rows) * element_bytes(x);
}

// Whether the first matrices share an element. Two slices of one wider matrix interleave, but do not.
static bool overlap(const SimOperand *x, const SimOperand *y) {
    if ((char *)x->data > (char *)y->data) {
        const SimOperand *earlier = y;
        y = x;
        x = earlier;
    }
    int64_t distance = (char *)y->data - (char *)x->data, pitch = x->ld * element_bytes(x);
    for (int64_t col = 0; col < y->cols; col++) {
        int64_t start = distance + col * y->ld * element_bytes(y), end = start + y->rows * element_bytes(y);
        if (start / pitch >= x->cols)
            return false;
        int64_t next = start / pitch + 1;
        if (start % pitch < x->rows * element_bytes(x) || (next < x->cols && next * pitch < end))
            return true;
    }
    return false;
}

static void require_operand(const SimProduct *p, const char *name, const SimOperand *x) {
    if (x->rows == 0 || x->cols == 0)
        return;
    sim_memory_require(p->call, name, x->data, span_bytes(x, p->batch));
    if ((uintptr_t)x->data % element_bytes(x) != 0)
        sim_stop("%s: %s is not aligned to its element", p->call, name);
    bool in_place = x == &p->c && x->data == p->d.data && x->ld == p->d.ld;
    if (x != &p->d && !in_place && overlap(x, &p->d))
        sim_stop("%s: %s overlaps the output", p->call, name);
}

static void require_separate_outputs(const SimProduct *p) {
    SimOperand other = p->d;
    for (int64_t matrix = 1; matrix < p->batch; matrix++) {
        other.data = column_of(&p->d, matrix, 0);
        if (overlap(&p->d, &other))
            sim_stop("%s: outputs 0 and %ld of the batch overlap", p->call, matrix);
    }
}

// cuBLAS's manual promises its tensor-core kernels at full speed only for whole 16-byte pieces.
static bool suits_tensor_cores(const SimProduct *p) {
    return p->a.type != CUDA_R_32F && is_in_whole_pieces(&p->a) && is_in_whole_pieces(&p->b) &&
           is_in_whole_pieces(&p->d);
}

cublasStatus_t sim_product_queue(const SimProduct *p, SimStream *stream) {
    if (p->d.rows == 0 || p->d.cols == 0 || p->batch == 0)
        return CUBLAS_STATUS_SUCCESS;
    require_operand(p, "the output", &p->d);
    require_operand(p, "A", &p->a);
    require_operand(p, "B", &p->b);
    if (p->beta != 0)
        require_operand(p, "C", &p->c);
    require_separate_outputs(p);
    if (p->bias)
        sim_memory_require(p->call, "the bias", p->bias, p->d.rows * element_bytes(&p->d));
    if (p->row_scales) {
        sim_memory_require(p->call, "A's scales", p->row_scales, p->d.rows * (int64_t)sizeof(float));
        sim_memory_require(p->call, "B's scales", p->column_scales, p->d.cols * (int64_t)sizeof(float));
    }
    if (p->workspace_bytes)
        sim_memory_require(p->call, "the workspace", p->workspace, p->workspace_bytes);
    sim_counts.library_flops += 2 * p->batch * p->d.rows * p->d.cols * depth_of(p);
    ++*(suits_tensor_cores(p) ? &sim_counts.tensor_core_calls : &sim_counts.plain_products);
    sim_stream_queue(stream,
                     (SimWork){p->call, false,
                               p->compute_type == CUBLAS_COMPUTE_32I ? run_integer_product : run_product, p,
                               sizeof *p});
    return CUBLAS_STATUS_SUCCESS;
}
