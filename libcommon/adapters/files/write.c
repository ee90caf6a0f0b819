#include "adapters/files/write.h"

#include "adapters/files/kohya.h"
#include "adapters/files/peft_config.h"
#include "adapters/files/read.h"
#include "base/json.h"
#include "base/memory.h"

#include <math.h>

// PEFT takes the first pattern that ends a module's name, so the final "proj_out" must follow the blocks'.
static json_t *ranks_by_module(const AdapterContents *contents) {
    json_t *ranks = json_object();
    bool is_mixed = false;
    for (int i = 0; i < contents->count; i++)
        is_mixed = is_mixed || contents->layers[i].rank != contents->layers[0].rank;
    for (int is_final = 0; is_mixed && is_final < 2; is_final++)
        for (const AdapterShape *layer = contents->layers; layer < contents->layers + contents->count;
             layer++)
            if (is_final == !strcmp(layer->module, "proj_out"))
                json_object_set_new(ranks, layer->module, json_integer(layer->rank));
    return ranks;
}

// diffusers' loader needs the patterns even when they are empty.
static char *peft_config(const AdapterContents *contents) {
    json_t *modules = json_array(), *ranks = ranks_by_module(contents);
    bool is_dora = false;
    for (int i = 0; i < contents->count; i++) {
        json_array_append_new(modules, json_string(contents->layers[i].module));
        is_dora = is_dora || contents->layers[i].has_magnitude;
    }
    json_int_t rank = contents->layers[0].rank;
    json_t *config = json_pack(
        "{s:I, s:I, s:o, s:O, s:o, s:b}", ADAPTER_KEY_PREFIX "r", rank, ADAPTER_KEY_PREFIX "lora_alpha", rank,
        ADAPTER_KEY_PREFIX "target_modules", modules, ADAPTER_KEY_PREFIX "rank_pattern", ranks,
        ADAPTER_KEY_PREFIX "alpha_pattern", ranks, ADAPTER_KEY_PREFIX "use_dora", is_dora);
    char *text = json_to_text(config, false);
    json_decref(config);
    return text;
}

int adapter_part_shape(const char *module, AdapterPart part, int64_t rows, int64_t cols, int64_t shape[4]) {
    bool is_convolution = !strcmp(module, SD3_PATCH_LAYER) && (part != LORA_A || cols % 4 == 0);
    int64_t side = is_convolution && part == LORA_A ? 2 : 1;
    bool is_turned = is_convolution && part == DORA_MAGNITUDE;
    shape[0] = is_turned ? 1 : rows;
    shape[1] = is_turned ? rows : cols / (side * side);
    shape[2] = shape[3] = side;
    return is_convolution ? 4 : part == DORA_MAGNITUDE ? 1 : 2;
}

// The part's rank as a tensor: 0 if the layer has no such part.
static int part_shape(const AdapterShape *layer, AdapterPart part, int64_t shape[4]) {
    if (part == DORA_MAGNITUDE && !layer->has_magnitude)
        return 0;
    return adapter_part_shape(layer->module, part, part == LORA_A ? layer->rank : layer->outputs,
                              part == LORA_A   ? layer->inputs
                              : part == LORA_B ? layer->rank
                                               : 1,
                              shape);
}

static bool write_diffusers(TensorWriter *writer, const AdapterContents *contents, DType type, Error *error) {
    char *config = peft_config(contents);
    tensor_writer_metadata(writer, LORA_CONFIG_METADATA, config);
    free(config);
    int64_t shape[4];
    for (int i = 0; i < contents->count * ADAPTER_PARTS; i++) {
        const AdapterShape *layer = &contents->layers[i / ADAPTER_PARTS];
        AdapterPart part = (AdapterPart)(i % ADAPTER_PARTS);
        char *key = adapter_part_key(layer->module, part);
        int rank = part_shape(layer, part, shape);
        if (rank)
            tensor_writer_declare(writer, key, part == DORA_MAGNITUDE ? DTYPE_F32 : type, rank, shape);
        free(key);
    }
    bool ok = true;
    for (int i = 0; ok && i < contents->count * ADAPTER_PARTS; i++) {
        AdapterPart part = (AdapterPart)(i % ADAPTER_PARTS);
        if (!part_shape(&contents->layers[i / ADAPTER_PARTS], part, shape))
            continue;
        int64_t count = shape[0] * shape[1] * shape[2] * shape[3];
        float *values = NEW(float, count);
        ok = contents->read(contents->context, i / ADAPTER_PARTS, part, values, error) &&
             tensor_writer_append(writer, values, DTYPE_F32, count, error);
        free(values);
    }
    return ok;
}

static int64_t matrix_elements(const AdapterShape *layer, AdapterPart part) {
    return layer->rank * (part == LORA_A ? layer->inputs : layer->outputs);
}

static bool root_mean_square(const AdapterContents *contents, AdapterPart part, double *result,
                             Error *error) {
    double squares = 0, total = 0;
    bool ok = true;
    for (int i = 0; ok && i < contents->count; i++) {
        int64_t count = matrix_elements(&contents->layers[i], part);
        float *values = NEW(float, count);
        ok = contents->read(contents->context, i, part, values, error);
        for (int64_t j = 0; j < count; j++)
            squares += (double)values[j] * values[j];
        total += (double)count;
        free(values);
    }
    *result = sqrt(squares / total);
    return ok;
}

// B is multiplied by a power of two, and A is divided by it.
typedef struct {
    const AdapterContents *contents;
    int exponent;
} Balanced;

// With a small alpha folded in, B may sink among fp16's subnormal numbers, where few digits are left.
static bool balance_for_fp16(Balanced *balanced, Error *error) {
    static const double coarser_than_bf16 = 0x1p-17;
    double a, b;
    if (!root_mean_square(balanced->contents, LORA_A, &a, error) ||
        !root_mean_square(balanced->contents, LORA_B, &b, error))
        return false;
    if (b > 0 && b < coarser_than_bf16 && a > b && isfinite(a))
        balanced->exponent = ilogb(a / b) / 2;
    return true;
}

static bool read_balanced(const void *context, int layer, AdapterPart part, float *values, Error *error) {
    const Balanced *balanced = context;
    const AdapterContents *contents = balanced->contents;
    bool ok = contents->read(contents->context, layer, part, values, error);
    int64_t count =
        balanced->exponent && part != DORA_MAGNITUDE ? matrix_elements(&contents->layers[layer], part) : 0;
    for (int64_t i = 0; i < count; i++)
        values[i] = ldexpf(values[i], part == LORA_B ? balanced->exponent : -balanced->exponent);
    return ok;
}

bool adapter_write(const char *path, const AdapterContents *given, const AdapterFormat *format,
                   Error *error) {
    Balanced balanced = {given, .exponent = 0};
    if (format->type == DTYPE_F16 && !balance_for_fp16(&balanced, error))
        return false;
    const AdapterContents *contents =
        &(AdapterContents){given->layers, given->count, read_balanced, &balanced};
    TensorWriter *writer = tensor_writer_new(path);
    tensor_writer_metadata(writer, "format", "pt");
    tensor_writer_add_metadata(writer, format->metadata);
    bool ok = (format->layout == LAYOUT_KOHYA ? adapter_write_kohya(writer, contents, format, error)
                                              : write_diffusers(writer, contents, format->type, error)) &&
              tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    return ok;
}

typedef struct {
    const Adapter *adapter;
    Runtime *runtime;
    StateKind state;
} Trained;

static bool read_trained(const void *context, int layer, AdapterPart part, float *values, Error *error) {
    const Trained *t = context;
    const TrainedTensor *tensor = adapter_tensor(t->runtime, &t->adapter->layers[layer], part);
    bool ok = runtime_read_state(t->runtime, t->state, tensor, values, error);
    for (int64_t i = 0; part == LORA_B && i < tensor->rows * tensor->cols; i++)
        values[i] *= t->adapter->settings.scale;
    return ok;
}

bool adapter_save(const char *path, const Adapter *adapter, Runtime *runtime, StateKind state,
                  const AdapterFormat *format, Error *error) {
    AdapterShape *shapes = NEW(AdapterShape, adapter->layer_count);
    for (int i = 0; i < adapter->layer_count; i++) {
        const AdapterLayer *layer = &adapter->layers[i];
        shapes[i] = (AdapterShape){layer->module, layer->inputs, layer->outputs, layer->rank,
                                   .has_magnitude = adapter->settings.is_dora};
    }
    AdapterContents contents = {shapes, adapter->layer_count, read_trained,
                                &(Trained){adapter, runtime, state}};
    bool ok = adapter_write(path, &contents, format, error);
    free(shapes);
    return ok;
}
