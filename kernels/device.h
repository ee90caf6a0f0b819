// All that the engine knows of a device: its description, memory, streams, events and op table.
//
//     Device *device;
//     if (!device_open("auto", threads, &device, error)) ...
//     device->ops[call.kind](device, &call, error);
//     device->api->synchronize(device, error);
//     device_close(device);
//
// One thread drives a device. Ops run on the compute stream. On a GPU, calls only queue their work, and the
// two streams are ordered by events alone. On a CPU every call but a collective has finished when it returns.
#pragma once

#include "base/error.h"
#include "kernels/op_work.h"

typedef enum { DEVICE_REFERENCE, DEVICE_CPU, DEVICE_CUDA } DeviceKind;
typedef enum { STREAM_COMPUTE, STREAM_COPY, STREAM_COUNT } Stream;

// Who else may need a GPU's memory at any moment.
typedef enum { DESKTOP_NONE, DESKTOP_DISPLAY, DESKTOP_WSL2 } Desktop;

// What the planner needs. It can describe a device that is not present.
typedef struct {
    DeviceKind kind;
    char name[96];
    int rank, ranks;        // this process among those that train together; 0 of 1 when alone
    int threads;            // of the host: they read weights, and run a CPU's ops
    int compute_capability; // of a GPU: 90 for sm_90
    bool has_bf16;          // whether the ops take bf16 products
    bool deterministic;     // the caller's to set, before any plan: every op then repeats its bits
    bool is_simulated;      // its ops take times that say nothing of a real card's
    int64_t total_bytes;    // of a GPU, as are the rest
    int64_t free_bytes;     // what other processes and the headroom leave to this one, driver_bytes included
    int64_t driver_bytes;   // a bound on the context and on what libraries allocate for themselves
    int64_t headroom_bytes; // left free for the desktop
    Desktop desktop;
} DeviceInfo;

// cuBLASLt gives each row of an fp8 product its own scale only on Hopper. A CPU emulates the rounding.
static inline bool device_multiplies_fp8(const DeviceInfo *info) {
    return info->kind != DEVICE_CUDA || info->compute_capability == 90;
}

typedef enum { COLLECTIVE_SUM_ALL, COLLECTIVE_SUM_TO_ROOT, COLLECTIVE_BROADCAST } CollectiveKind;

// In place, on device memory. After a sum to the root, what the other ranks hold is undefined.
typedef struct {
    CollectiveKind kind;
    void *data;
    DType type;
    int64_t count;
    int root;
} Collective;

// What a device needs of the other ranks' processes.
typedef struct {
    bool (*broadcast)(void *data, int64_t bytes, Error *error); // of host memory, from rank 0
    bool (*have_failed)(void);
    const char *advice; // for when the devices do not connect
} OtherRanks;

// An allowance, not a measurement: what NCCL adds to a GPU's driver_bytes, unless it is seen to take more.
enum { GPU_LINK_BYTES = 512 << 20 };

typedef struct Device Device;
typedef struct DeviceEvent DeviceEvent;
typedef bool (*OpFunction)(Device *device, const OpCall *call, Error *error);

typedef struct {
    // Memory is aligned to 256 bytes and holds anything. The release calls accept NULL.
    bool (*allocate)(Device *device, int64_t bytes, void **memory, Error *error);
    void (*release)(Device *device, void *memory);
    // Host memory that copies can use while the host goes on.
    bool (*allocate_pinned)(Device *device, int64_t bytes, void **memory, Error *error);
    void (*release_pinned)(Device *device, void *memory);

    // The caller leaves the host memory, pinned or not, alone until an event or synchronize shows that the
    // copy is done.
    bool (*upload)(Device *device, Stream stream, void *to, const void *from, int64_t bytes, Error *error);
    bool (*download)(Device *device, Stream stream, void *to, const void *from, int64_t bytes, Error *error);

    // For device_connect. A watchdog thread polls check_link, which is NULL on a CPU, for a broken link.
    bool (*connect)(Device *device, const OtherRanks *others, Error *error);
    bool (*check_link)(Device *device, Error *error);
    // Queued like a copy. Every rank issues the same collectives in the same order, all on one stream.
    bool (*collective)(Device *device, Stream stream, const Collective *call, Error *error);

    // A wait is for the event's latest record at the time of the call; with none, it returns at once.
    bool (*event_create)(Device *device, DeviceEvent **event, Error *error);
    void (*event_destroy)(Device *device, DeviceEvent *event);
    bool (*event_record)(Device *device, DeviceEvent *event, Stream stream, Error *error);
    bool (*stream_wait)(Device *device, Stream stream, DeviceEvent *event, Error *error);
    bool (*host_wait)(Device *device, DeviceEvent *event, Error *error);
    bool (*synchronize)(Device *device, Error *error); // both streams

    // Shown every call of a plan, at its real addresses, before anything is loaded. For a library call that
    // it has not seen, the back end chooses an engine, runs it and checks it, so that no step can be the
    // first to fail. It may overwrite the operands. NULL where there is nothing to prepare.
    bool (*warm_up)(Device *device, const OpCall *call, Error *error);
    // How many attention kernels the warm-ups have asked for, and in `*done` how many are compiled by now.
    // NULL with warm_up.
    int (*count_compilations)(Device *device, int *done);
    // After the warm-ups, and before any op. Warm-ups leave slow work running in the
    // background, so weights are best loaded in between. It may overwrite activations and workspaces. NULL
    // with warm_up.
    bool (*finish_warm_up)(Device *device, Error *error);
    // Whether cuDNN is missing, or too old for this attention op. It compiles nothing. NULL on a CPU.
    bool (*lacks_cudnn)(Device *device, const OpCall *call);
    // Device memory that the process holds now, the driver's share included. NULL on a CPU.
    int64_t (*used_bytes)(Device *device);
    void (*close)(Device *device);
} DeviceApi;

// A back end's own state follows this, in a struct that starts with it.
struct Device {
    DeviceInfo info;
    const DeviceApi *api;
    OpFunction ops[OP_COUNT];
    // Empty, or the latest fast path that a warm-up found missing, and why. The caller may empty it.
    char missing_fast_path[512];
};

// `name` is auto, cpu, cuda, cuda:N or reference. `threads` of 0 means every core that the process may use.
// A GPU has passed its self-check when this returns.
bool device_open(const char *name, int threads, Device **device, Error *error);
bool device_check_name(const char *name, Error *error);
int device_cuda_index(const char *name); // the N of "cuda:N", or -1
// Makes the devices of a launcher's ranks one group, and tries its collectives. Every rank calls it, or none.
bool device_connect(Device *device, Error *error);
void device_close(Device *device); // accepts NULL

// Pure functions of the description, and of the call's shapes, types and parameters: addresses are unset.
int64_t op_workspace_bytes(const DeviceInfo *info, const OpCall *call);
// Kernel launches and library calls, where no fast path is missing. On a CPU, 1.
int64_t op_launches(const DeviceInfo *info, const OpCall *call);
// Its arithmetic and all its memory traffic, where no fast path is missing.
OpWork op_work(const DeviceInfo *info, const OpCall *call);
