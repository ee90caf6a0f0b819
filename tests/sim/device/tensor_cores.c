#include "tests/sim/device/tensor_cores.h"

#include "base/memory.h"
#include "tests/sim/device/memory.h"
#include "tests/sim/device/report.h"
#include "tests/sim/device/settings.h"

#include <sys/wait.h>
#include <unistd.h>

enum { MOST_DEPTH = 16, REACHED_PRODUCT_STATUS = 100 };

static bool is_probe;

bool sim_is_after_turing(void) {
    return sim_settings()->card->compute_capability >= 80;
}

static void widen_pair(float *to, DType type, uint32_t pair) {
    for (int i = 0; i < 2; i++)
        to[i] = (type == DTYPE_F16 ? f16_to_float : bf16_to_float)((uint16_t)(pair >> 16 * i));
}

static inline void multiply(SimSite site, DType type, int depth, float sums[4], const uint32_t *a,
                            const uint32_t *b) {
    if (is_probe)
        _exit(REACHED_PRODUCT_STATUS);
    struct {
        float a[16][MOST_DEPTH], b_columns[8][MOST_DEPTH];
    } *whole = sim_warp_table();
    _Static_assert(sizeof *whole <= SIM_WARP_TABLE_BYTES, "the operands fit the table");
    unsigned lane = sim_place.thread.x % SIM_WARP_SIZE, g = lane / 4, t = lane % 4 * 2;
    for (int r = 0; r < depth / 4; r++)
        widen_pair(&whole->a[g + 8 * (r % 2)][t + 8 * (r / 2)], type, a[r]);
    for (int r = 0; r < depth / 8; r++)
        widen_pair(&whole->b_columns[g][t + 8 * r], type, b[r]);
    sim_warp_meet(site);
    for (int i = 0; i < 4; i++) {
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int k = 0; k < depth; k++)
            sum += whole->a[g + 8 * (i / 2)][k] * whole->b_columns[t + i % 2][k];
        sums[i] += sum;
    }
}

void sim_multiply_8(SimSite site, float sums[4], uint32_t a0, uint32_t a1, uint32_t b) {
    multiply(site, DTYPE_F16, 8, sums, (uint32_t[]){a0, a1}, &b);
}

void sim_multiply_16(SimSite site, DType type, float sums[4], const uint32_t a[4], uint32_t b0, uint32_t b1) {
    if (!sim_is_after_turing())
        sim_stop("the m16n8k16 product at %s:%d needs sm_80", site.file, site.line);
    multiply(site, type, 16, sums, a, (uint32_t[]){b0, b1});
}

static inline void widen_bytes(int16_t *to, uint32_t bytes) {
    for (int i = 0; i < 4; i++)
        to[i] = (int16_t)(((bytes >> 8 * i & 255) ^ 128) - 128);
}

void sim_multiply_bytes(SimSite site, int32_t sums[4], const uint32_t a[4], uint32_t b0, uint32_t b1) {
    enum { DEPTH = 32 };
    if (!sim_is_after_turing())
        sim_stop("the m16n8k32 product at %s:%d needs sm_80", site.file, site.line);
    if (is_probe)
        _exit(REACHED_PRODUCT_STATUS);
    struct {
        int16_t a[16][DEPTH], b_columns[8][DEPTH]; // which the compiler multiplies fastest
    } *whole = sim_warp_table();
    unsigned lane = sim_place.thread.x % SIM_WARP_SIZE, g = lane / 4, t = lane % 4;
    for (int r = 0; r < 4; r++)
        widen_bytes(&whole->a[g + 8 * (r % 2)][4 * t + 16 * (r / 2)], a[r]);
    widen_bytes(&whole->b_columns[g][4 * t], b0);
    widen_bytes(&whole->b_columns[g][4 * t + 16], b1);
    sim_warp_meet(site);
    for (int i = 0; i < 4; i++) {
        const int16_t *row = whole->a[g + 8 * (i / 2)], *column = whole->b_columns[2 * t + i % 2];
        int32_t sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int k = 0; k < DEPTH; k++)
            sum += row[k] * column[k];
        sums[i] += sum;
    }
}

void sim_load_matrices(SimSite site, uint32_t to[4], const void *row, bool transposed) {
    if ((uintptr_t)row % 16 != 0 || sim_memory_space(row, 0) != SPACE_PAGEABLE)
        sim_stop("the ldmatrix at %s:%d names a row that is misaligned, or not in shared memory", site.file,
                 site.line);
    uint16_t(*matrices)[8][8] = sim_warp_table();
    unsigned lane = sim_place.thread.x % SIM_WARP_SIZE, g = lane / 4, t = lane % 4 * 2;
    memcpy(matrices[lane / 8][lane % 8], row, sizeof matrices[0][0]);
    sim_warp_meet(site);
    for (int m = 0; m < 4; m++)
        to[m] = transposed ? matrices[m][t][g] | (uint32_t)matrices[m][t + 1][g] << 16
                           : matrices[m][g][t] | (uint32_t)matrices[m][g][t + 1] << 16;
}

uint32_t sim_transpose(SimSite site, uint32_t pair) {
    uint16_t(*matrix)[8] = sim_warp_table();
    unsigned lane = sim_place.thread.x % SIM_WARP_SIZE, g = lane / 4, t = lane % 4 * 2;
    matrix[g][t] = (uint16_t)pair;
    matrix[g][t + 1] = (uint16_t)(pair >> 16);
    sim_warp_meet(site);
    return matrix[t][g] | (uint32_t)matrix[t + 1][g] << 16;
}

static bool probe(SimKernel kernel, const void *arguments, unsigned block_threads) {
    pid_t child = fork();
    if (child == 0) {
        is_probe = true;
        sim_memory_open_for_probe();
        sim_grid_run(kernel, arguments, (uint3){1, 1, 1}, block_threads);
        _exit(0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child)
        sim_stop("cannot start a process, to see whether a kernel uses tensor cores");
    return WIFEXITED(status) && WEXITSTATUS(status) == REACHED_PRODUCT_STATUS;
}

bool sim_uses_tensor_cores(SimKernel kernel, const void *arguments, unsigned block_threads) {
    typedef struct {
        void (*function)(void);
        bool uses;
    } Answer;
    static Answer *answers;
    static int64_t count;
    for (int64_t i = 0; i < count; i++)
        if (answers[i].function == kernel.function)
            return answers[i].uses;
    Answer answer = {kernel.function, probe(kernel, arguments, block_threads)};
    APPEND(answers, count, answer);
    return answer.uses;
}
