#include "kernels/cuda/link.h"

#include "base/memory.h"
#include "kernels/link_check.h"
#include "kernels/shared_library.h"

#ifdef DIT_WITH_NCCL

#include <nccl.h>

#define FOR_EACH_FUNCTION(X) \
    X(ncclGetUniqueId)       \
    X(ncclCommInitRank)      \
    X(ncclCommDestroy)       \
    X(ncclCommAbort)         \
    X(ncclCommGetAsyncError) \
    X(ncclGetErrorString)    \
    X(ncclGetLastError)      \
    X(ncclAllReduce)         \
    X(ncclReduce)            \
    X(ncclBroadcast)

typedef struct Link {
#define DECLARE(name) __typeof__(name) *(name);
    FOR_EACH_FUNCTION(DECLARE)
    OtherRanks others;
    ncclComm_t communicator;
    bool is_sound; // it has passed its trial
} Link;

static bool load(Link *link, Error *error) {
#define FIND(name) {#name, (void *)&link->name},
    const SharedFunction functions[] = {FOR_EACH_FUNCTION(FIND)};
    const char *cause = shared_library_load(functions, COUNT_OF(functions), "libnccl.so.%d", NCCL_MAJOR);
    return !cause ||
           fail(error,
                "several GPUs need NCCL, which does not load (%s); install NCCL 2.13 or later, and add its "
                "folder to LD_LIBRARY_PATH",
                cause);
}

// `doing` completes "NCCL failed while ...".
static bool check(const Link *link, ncclResult_t result, const char *doing, const char *advice,
                  Error *error) {
    if (result == ncclSuccess)
        return true;
    const char *detail = link->ncclGetLastError(NULL);
    return fail(error, "NCCL failed while %s (%s); %s", doing,
                detail[0] ? detail : link->ncclGetErrorString(result), advice);
}

static bool check_running(const Link *link, ncclResult_t result, Error *error) {
    return check(link, result, "the ranks exchanged data",
                 link->is_sound
                     ? "check the hosts, their GPUs and their network, and run the same command to go on "
                       "from the last checkpoint"
                     : link->others.advice,
                 error);
}

// NCCL has no timeout of its own: the job's watch ends a rank that stays in here.
static bool join(Link *link, const DeviceInfo *info, Error *error) {
    ncclUniqueId id = {0};
    if ((info->rank == 0 &&
         !check(link, link->ncclGetUniqueId(&id), "starting", link->others.advice, error)) ||
        !link->others.broadcast(&id, sizeof id, error))
        return false;
    ncclComm_t communicator = NULL;
    ncclResult_t result = link->ncclCommInitRank(&communicator, info->ranks, id, info->rank);
    link->communicator = result == ncclSuccess ? communicator : NULL;
    return check(
        link, result, "connecting the GPUs",
        result == ncclInvalidUsage
            ? "each rank needs a GPU of its own, so start no more on a host than it has GPUs, and leave out "
              "--device cuda:N"
            : link->others.advice,
        error);
}

bool link_connect(Device *device, const OtherRanks *others, Error *error) {
    Link *link = ((Gpu *)device)->link = NEW(Link, 1);
    link->others = *others;
    int64_t before = device->api->used_bytes(device);
    link->is_sound =
        load(link, error) && join(link, &device->info, error) && link_check(device, others->advice, error);
    device->info.driver_bytes += max_i64(GPU_LINK_BYTES, device->api->used_bytes(device) - before);
    return link->is_sound;
}

static ncclDataType_t summed_type(DType type) {
    return type == DTYPE_BF16 ? ncclBfloat16 : type == DTYPE_F16 ? ncclFloat16 : ncclFloat32;
}

bool link_collective(Device *device, Stream stream, const Collective *call, Error *error) {
    const Gpu *gpu = (Gpu *)device;
    const Link *link = gpu->link;
    void *data = call->data;
    size_t count = (size_t)call->count;
    ncclResult_t result;
    if (call->kind == COLLECTIVE_BROADCAST)
        result = link->ncclBroadcast(data, data, count * (size_t)dtype_bytes(call->type), ncclUint8,
                                     call->root, link->communicator, gpu->streams[stream]);
    else if (call->kind == COLLECTIVE_SUM_TO_ROOT)
        result = link->ncclReduce(data, data, count, summed_type(call->type), ncclSum, call->root,
                                  link->communicator, gpu->streams[stream]);
    else
        result = link->ncclAllReduce(data, data, count, summed_type(call->type), ncclSum, link->communicator,
                                     gpu->streams[stream]);
    return check_running(link, result, error);
}

bool link_find_failure(Device *device, Error *error) {
    const Link *link = ((Gpu *)device)->link;
    ncclResult_t state = ncclSuccess, result = link->ncclCommGetAsyncError(link->communicator, &state);
    return check_running(link, result == ncclSuccess ? state : result, error);
}

// Destroying finishes the queued collectives, which after a failure the other ranks may never join.
void link_close(Gpu *gpu) {
    Link *link = gpu->link;
    if (link && link->communicator)
        (link->is_sound && !link->others.have_failed() ? link->ncclCommDestroy
                                                       : link->ncclCommAbort)(link->communicator);
    free(link);
}

#else

static bool fail_without_nccl(Error *error) {
    return fail(error,
                "several GPUs need NCCL, and dit was built without it; install NCCL, or name its folder in "
                "NCCL_HOME, and run make again");
}

bool link_connect(Device *device, const OtherRanks *others, Error *error) {
    (void)device, (void)others;
    return fail_without_nccl(error);
}

bool link_collective(Device *device, Stream stream, const Collective *call, Error *error) {
    (void)device, (void)stream, (void)call;
    return fail_without_nccl(error);
}

bool link_find_failure(Device *device, Error *error) {
    (void)device;
    return fail_without_nccl(error);
}

void link_close(Gpu *gpu) {
    (void)gpu;
}

#endif
