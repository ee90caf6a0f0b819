// Gives the shipped attention graphs to the real cuDNN, for a card that is only described. Prints TAP.
//
//     plan-attention CAPABILITY,bf16|fp16,BATCH,HEADS[/KEY_HEADS],TOKENS,SIZE,[masked-]PASS ...
//
// PASS is forward, sampling or backward.
//
// A plan passes when an engine compiles for it and fits the workspace that the planner reserves.
#include "base/memory.h"
#include "kernels/cuda/dnn_formulas.h"
#include "kernels/cuda/workspace.h"

#include <stdio.h>
#include <string.h>

static DnnLibrary real;
static cudnnBackendDescriptor_t card;

// A handle needs a GPU, so the card's description takes its place.
static cudnnStatus_t set_without_handle(cudnnBackendDescriptor_t d, cudnnBackendAttributeName_t name,
                                        cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE)
        return CUDNN_STATUS_SUCCESS;
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE || name == CUDNN_ATTR_ENGINEHEUR_MODE)
        status =
            real.cudnnBackendSetAttribute(d,
                                          type == CUDNN_TYPE_HANDLE ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP
                                                                    : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                                          CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&card);
    if (type != CUDNN_TYPE_HANDLE)
        THEN(status, real.cudnnBackendSetAttribute(d, name, type, count, values));
    return status;
}

static cudnnStatus_t get_aloud(cudnnBackendDescriptor_t d, cudnnBackendAttributeName_t name,
                               cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
    cudnnStatus_t status = real.cudnnBackendGetAttribute(d, name, type, room, count, values);
    if (status == CUDNN_STATUS_SUCCESS && name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
        printf("# an engine asks for %ld bytes\n", *(int64_t *)values);
    return status;
}

static bool describe_card(int capability) {
    int shared_bytes = capability == 80 ? 166912 : capability == 90 || capability == 100 ? 232448 : 101376;
    char *json = string_format(
        "{\"deviceVer\": %d, \"maxSharedMemoryPerBlockOptin\": %d, \"driverVer\": 13000, "
        "\"multiProcessorCount\": 132, \"warpSize\": 32, \"maxSharedMemoryPerBlock\": 49152, "
        "\"reservedSharedMemoryPerBlock\": 1024, \"maxRegistersPerSM\": 65536, \"regsPerBlock\": 65536, "
        "\"maxCtasPerSM\": 32, \"maxThreadsPerBlock\": 1024, \"maxThreadsPerSM\": 2048, "
        "\"maxBlockSize\": [1024, 1024, 64], \"maxGridSize\": [2147483647, 65535, 65535], "
        "\"totalGlobalMem\": 85899345920, \"l2CacheSize\": 52428800, \"smClockRateKHz\": 1980000, "
        "\"memClockRateKHz\": 2619000, \"supportCoopLaunch\": 1, \"pciDeviceId\": 0, \"isTccDriver\": 0, "
        "\"cudaDeviceId\": 0, \"memoryBusWidth\": 5120, \"deviceName\": \"described\"}",
        10 * capability, shared_bytes);
    cudnnStatus_t status = real.cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &card);
    THEN(status, real.cudnnBackendSetAttribute(card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                               CUDNN_TYPE_CHAR, (int64_t)strlen(json), json));
    THEN(status, real.cudnnBackendFinalize(card));
    free(json);
    return status == CUDNN_STATUS_SUCCESS;
}

static int64_t next_number(char **rest) {
    return *rest ? strtoll(strsep(rest, ","), NULL, 10) : 0;
}

// With the strides of a single block, where q and k share a matrix, and v lies beside the MLP's input.
static bool parse_call(char *text, DeviceInfo *info, OpCall *call) {
    *info = (DeviceInfo){DEVICE_CUDA, .compute_capability = (int)next_number(&text)};
    DType type = text && strcmp(strsep(&text, ","), "fp16") == 0 ? DTYPE_F16 : DTYPE_BF16;
    int64_t batch = next_number(&text);
    char *both_heads = strsep(&text, ","), *slash = both_heads ? strchr(both_heads, '/') : NULL;
    int64_t heads = next_number(&both_heads), key_heads = slash ? strtoll(slash + 1, NULL, 10) : heads;
    int64_t tokens = next_number(&text), size = next_number(&text);
    int64_t rows = batch * tokens, cols = heads * size, key_cols = key_heads * size;
    Matrix q = {NULL, type, rows, cols, cols + key_cols}, k = {NULL, type, rows, key_cols, q.stride};
    Matrix v = {NULL, type, rows, key_cols, 7 * cols}, out = {NULL, type, rows, cols, 5 * cols};
    Matrix sums = {NULL, DTYPE_F32, batch * heads, tokens, tokens};
    if (!text || rows * key_cols == 0)
        return false;
    Matrix counts = {NULL, DTYPE_I32, strstr(text, "masked-") ? batch : 0, 1, 1};
    if (strstr(text, "backward"))
        *call = (OpCall){OP_ATTENTION_BACKWARD, .in = {q, k, v, out, sums, out, counts}, .out = {q, k, v}};
    else
        *call = (OpCall){OP_ATTENTION, .in = {q, k, v, [IN_KEY_COUNTS] = counts},
                         .out = {out, strstr(text, "forward") ? sums : (Matrix){0}}};
    call->params.attention = (AttentionParams){batch, heads, 0.125F, false};
    return attention_engine(info, call) == ATTENTION_CUDNN;
}

static bool plans(const char *argument) {
    char *text = string_format("%s", argument);
    DeviceInfo info;
    OpCall call;
    DnnLibrary library = real;
    library.cudnnBackendSetAttribute = set_without_handle;
    library.cudnnBackendGetAttribute = get_aloud;
    bool described = parse_call(text, &info, &call) && describe_card(info.compute_capability);
    DnnGraph *graph = described ? dnn_attention_graph(&library, &info, &call) : NULL;
    bool planned = graph != NULL;
    dnn_graph_free(graph);
    free(text);
    return planned;
}

int main(int argc, char **argv) {
    char *cause = dnn_library_load(&real);
    if (cause) {
        printf("not ok 1 - %s\n", cause);
        return 1;
    }
    printf("1..%d\n# cuDNN %zu\n", argc - 1, real.cudnnGetVersion());
    int failures = 0;
    for (int i = 1; i < argc; i++) {
        bool ok = plans(argv[i]);
        printf("%s %d - %s\n", ok ? "ok" : "not ok", i, argv[i]);
        failures += !ok;
    }
    return failures > 0;
}
