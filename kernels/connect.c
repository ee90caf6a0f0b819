// Joining the devices of a job's ranks, under the deadline of ranks/ranks.h.
#include "kernels/device.h"

#include "base/memory.h"
#include "ranks/ranks.h"

static const char gpu_advice[] =
    "the usual cures are NCCL_P2P_DISABLE=1, a newer driver, a larger /dev/shm in a container and, between "
    "hosts, NCCL_SOCKET_IFNAME or NCCL_IB_DISABLE=1; NCCL_DEBUG=INFO tells more";
static const char cpu_advice[] =
    "check that the hosts reach each other, and name their network with --mca btl_tcp_if_include";

static bool check_kinds(const Device *device, Error *error) {
    bool is_gpu = device->info.kind == DEVICE_CUDA;
    int other;
    return ranks_find_different(&is_gpu, sizeof is_gpu, &other, error) &&
           (!other ||
            fail(error,
                 "of ranks 0 and %d, only one has a GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES on "
                 "their hosts, or give all ranks --device cpu",
                 other));
}

static bool check_link(void *context, Error *error) {
    Device *device = context;
    return device->api->check_link(device, error);
}

bool device_connect(Device *device, Error *error) {
    if (ranks_place()->count == 1)
        return true;
    device->info.rank = ranks_place()->rank;
    device->info.ranks = ranks_place()->count;
    OtherRanks others = {ranks_broadcast, ranks_have_failed,
                         device->info.kind == DEVICE_CUDA ? gpu_advice : cpu_advice};
    if (!check_kinds(device, error))
        return false;
    ranks_set_connecting(others.advice);
    bool ok = device->api->connect(device, &others, error) && ranks_meet(error);
    ranks_set_connecting(NULL);
    if (ok && device->api->check_link)
        ranks_set_check(check_link, device);
    return ok;
}
