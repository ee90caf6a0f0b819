#include "engine/budget/calibration.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/quantized.h"

#include <math.h>

// A probe is one op on square matrices. Their side doubles until a call is long enough to show the sustained
// rate. It is never a power of two, which caches handle badly.
enum { LEAST_SIDE = 192, MOST_SIDE = 6144, HEAD_SIZE = 64 };
enum { PATTERN_BYTES = 1 << 20, COPY_BYTES = 32 << 20 };
static const double LONG_CALL_SECONDS = 0.012;
// A GPU's clock takes a while to settle under the load of products.
static const double PRODUCT_SECONDS = 0.3, OTHER_SECONDS = 0.06;
static const double LEAST_STEP_FLOPS = 2e10;

typedef struct {
    Device *device;
    DType type;
    int64_t most_bytes;
    uint16_t *pattern;
} Prober;

// The words are ordinary numbers in bf16 and fp16, and so are pairs of them in fp32. They are random since
// that makes a GPU draw more power, and slow down.
static uint16_t *create_pattern(void) {
    enum { EXPONENT = 0x3c00, SIGN_AND_FRACTION = 0x80ff, COUNT = PATTERN_BYTES / 2 };
    uint16_t *words = NEW(uint16_t, COUNT);
    Random random = random_stream(0, RANDOM_BENCHMARK, 0);
    uint64_t bits = 0;
    for (int i = 0; i < COUNT; i++) {
        bits = i % 4 ? bits >> 16 : random_bits(&random);
        words[i] = (uint16_t)(EXPONENT | (bits & SIGN_AND_FRACTION));
    }
    return words;
}

static OpCall describe_probe(const Prober *p, OpKind kind, int64_t side) {
    Matrix square = {NULL, p->type, side, side, side};
    OpCall call = {kind, .in = {square, square}, .out = {square}};
    if (kind == OP_GEMM) {
        call.params.gemm = (GemmParams){.transpose_b = true, .alpha = 1};
    } else if (kind == OP_INT8_GEMM) {
        int64_t row_bytes = quant_row_bytes(QUANT_ROTATED, side);
        call.params.quantized.format = QUANT_ROTATED;
        call.in[1] = (Matrix){NULL, DTYPE_U8, side, row_bytes, row_bytes};
        call.in[3] = (Matrix){NULL, DTYPE_F32, 1, side, side};
    } else if (kind == OP_ATTENTION) {
        call.params.attention = (AttentionParams){1, side / HEAD_SIZE, .scale = 0.125F};
        call.in[2] = square;
    }
    call.workspace_bytes = op_workspace_bytes(&p->device->info, &call);
    return call;
}

// Returns the bytes that the operands and the workspace take. Unless `memory` is NULL, it places them there.
static int64_t place(OpCall *call, char *memory) {
    int64_t bytes = round_up(call->workspace_bytes, ARENA_ALIGNMENT);
    call->workspace = call->workspace_bytes ? memory : NULL;
    for (int i = 0; i <= OP_MAX_INPUTS; i++) {
        Matrix *m = i < OP_MAX_INPUTS ? &call->in[i] : &call->out[0];
        m->data = memory && m->rows ? memory + bytes : NULL;
        bytes += round_up(operand_bytes(*m), ARENA_ALIGNMENT);
    }
    return bytes;
}

static bool fill(const Prober *p, char *memory, int64_t bytes, Error *error) {
    for (int64_t done = 0; done < bytes; done += PATTERN_BYTES)
        if (!p->device->api->upload(p->device, STREAM_COMPUTE, memory + done, p->pattern,
                                    min_i64(PATTERN_BYTES, bytes - done), error))
            return false;
    return p->device->api->synchronize(p->device, error);
}

// The mean time of a call, over at least one call and `duration`. A GPU gets its calls in growing batches, so
// that the waits between them hardly count.
static bool time_calls(Device *device, const OpCall *call, double duration, double *seconds, Error *error) {
    double began = clock_seconds(), elapsed;
    int64_t count = 0;
    do {
        for (int64_t end = count + 1 + count / 4; count < end; count++)
            if (!device->ops[call->kind](device, call, error))
                return false;
        if (!device->api->synchronize(device, error))
            return false;
        elapsed = clock_seconds() - began;
    } while (elapsed < duration);
    *seconds = elapsed / (double)count;
    return true;
}

static bool fits(const Prober *p, OpKind kind, int64_t side) {
    OpCall call = describe_probe(p, kind, side);
    return side <= MOST_SIDE && place(&call, NULL) <= p->most_bytes;
}

// Sets `*seconds` to a call's time if this is the side to stop at, and else to 0.
static bool try_side(const Prober *p, OpCall *call, char *memory, double *seconds, Error *error) {
    Device *device = p->device;
    const DeviceApi *api = device->api;
    int64_t bytes = place(call, memory);
    if ((api->warm_up && (!api->warm_up(device, call, error) || !api->finish_warm_up(device, error))) ||
        !fill(p, memory, bytes, error) || !time_calls(device, call, 0, seconds, error))
        return false;
    if (device->info.is_simulated)
        return true;
    // A first call may be long only because it starts threads or generates code.
    if (*seconds >= LONG_CALL_SECONDS && !time_calls(device, call, 0, seconds, error))
        return false;
    if (*seconds >= LONG_CALL_SECONDS || !fits(p, call->kind, 2 * call->out[0].rows))
        return time_calls(device, call, call->kind == OP_GEMM ? PRODUCT_SECONDS : OTHER_SECONDS, seconds,
                          error);
    *seconds = 0;
    return true;
}

// Sets `*ratio` to how many times as fast as `speed` says the device runs such an op; to 1 if none fits.
static bool probe(const Prober *p, OpKind kind, const DeviceSpeed *speed, double *ratio, Error *error) {
    Device *device = p->device;
    // Any GPU is quick over the largest, and each shape costs it a warm-up.
    int64_t side = LEAST_SIDE;
    while (device->info.kind == DEVICE_CUDA && !device->info.is_simulated && fits(p, kind, 2 * side))
        side *= 2;
    Cost cost = {0};
    double seconds = 0;
    for (; seconds == 0 && fits(p, kind, side); side *= 2) {
        OpCall call = describe_probe(p, kind, side);
        void *memory = NULL;
        bool ok = device->api->allocate(device, place(&call, NULL), &memory, error) &&
                  try_side(p, &call, memory, &seconds, error);
        device->api->release(device, memory);
        if (!ok)
            return false;
        OpWork work = op_work(&device->info, &call);
        if (seconds > 0)
            cost_add_op(&cost, DIRECTION_FORWARD, &work, op_launches(&device->info, &call), false);
    }
    *ratio = seconds > 0 ? cost_seconds(&cost, speed) / seconds : 1;
    return true;
}

// A card may sit in a slot that is older or narrower than it is.
static bool probe_bus(const Prober *p, DeviceSpeed *speed, Error *error) {
    enum { COPIES = 3 };
    Device *device = p->device;
    const DeviceApi *api = device->api;
    int64_t bytes = min_i64(COPY_BYTES, p->most_bytes);
    void *from = NULL, *to = NULL;
    bool ok = api->allocate_pinned(device, bytes, &from, error) && api->allocate(device, bytes, &to, error);
    double least = INFINITY;
    for (int i = 0; ok && i < COPIES; i++) {
        double began = clock_seconds();
        ok = api->upload(device, STREAM_COPY, to, from, bytes, error) && api->synchronize(device, error);
        least = fmin(least, clock_seconds() - began);
    }
    api->release(device, to);
    api->release_pinned(device, from);
    double *bandwidth = speed->copy_bandwidth;
    bandwidth[COPY_PINNED] = (double)bytes / least;
    bandwidth[COPY_CACHED] = fmin(bandwidth[COPY_CACHED], bandwidth[COPY_PINNED]);
    return ok;
}

// On a CPU, these use other instructions than products do, so their rates follow from no ratio. On a GPU they
// do, and cuDNN would take a second to compile attention.
static bool probe_cpu_classes(const Prober *p, const Cost *step, DeviceSpeed *speed, Error *error) {
    double ratio = 1;
    if (cost_class_flops(step, RATE_ATTENTION) > 0 && !probe(p, OP_ATTENTION, speed, &ratio, error))
        return false;
    speed->flops[RATE_ATTENTION] *= ratio;
    speed->flops[RATE_ATTENTION_BACKWARD] *= ratio;
    speed->flops[RATE_THIN] *= ratio;
    ratio = 1;
    bool ok = cost_class_flops(step, RATE_INT8) == 0 || probe(p, OP_INT8_GEMM, speed, &ratio, error);
    speed->flops[RATE_INT8] *= ratio;
    return ok;
}

static bool probe_all(const Prober *p, const Cost *step, DeviceSpeed *speed, Error *error) {
    bool is_gpu = p->device->info.kind == DEVICE_CUDA;
    double ratio;
    if (!probe(p, OP_ACTIVATION, speed, &ratio, error))
        return false;
    speed->memory_bandwidth *= ratio;
    speed->thin_bandwidth *= ratio;
    speed->copy_bandwidth[COPY_CACHED] *= is_gpu ? 1 : ratio;
    if (!probe(p, OP_GEMM, speed, &ratio, error))
        return false;
    for (RateClass rate = 0; rate < RATE_COUNT; rate++)
        speed->flops[rate] *= ratio;
    return is_gpu ? !step->streamed_bytes || probe_bus(p, speed, error)
                  : probe_cpu_classes(p, step, speed, error);
}

bool calibrate_speed(Device *device, const Plan *plan, DType type, DeviceSpeed *speed) {
    if (plan->step_cost.flops < LEAST_STEP_FLOPS)
        return false;
    AUTO_FREE uint16_t *pattern = create_pattern();
    DeviceSpeed timed = *speed;
    Error error;
    bool ok =
        probe_all(&(Prober){device, type, plan->arena_bytes, pattern}, &plan->step_cost, &timed, &error);
    if (!ok)
        log_warning("cannot time the %s, so the plan's time is from assumed speeds: %s", device->info.name,
                    error.message);
    if (!ok || device->info.is_simulated)
        return false;
    *speed = timed;
    return true;
}
