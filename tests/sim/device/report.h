// What the simulated device says: why it refused a call, why it stopped, and what it counted.
#pragma once

#include <stdint.h>

typedef struct {
    int64_t kernel_launches, cublaslt_calls, cublas_calls, cudnn_calls;
    int64_t library_flops;
    int64_t tensor_core_calls,
        plain_products; // launches and library calls on tensor cores; products off them
    int64_t op_launches, op_flops, elementwise_bytes, adapter_bytes; // without self-check and warm-ups
    int64_t uploaded_bytes, downloaded_bytes;
    int64_t collectives, collective_bytes;
    int64_t pageable_copies; // a GPU may make the host wait for these
    int64_t stream_waits, host_waits;
    int64_t allocations, peak_device_bytes, peak_pinned_bytes;
    int64_t refusals;
} SimCounts;

// Appended to DIT_SIM_REPORT, as one line of JSON, when the process ends.
extern SimCounts sim_counts;

// For what a GPU would not report, or would report only as a dead context: prints, and exits with
// SIM_STOP_STATUS, which no tool uses.
enum { SIM_STOP_STATUS = 70 };
void sim_stop(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));

// For what the real library answers with a status: prints the reason, and evaluates to the status.
void sim_log_refusal(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define sim_refuse(status, ...) (sim_log_refusal(__VA_ARGS__), status)
