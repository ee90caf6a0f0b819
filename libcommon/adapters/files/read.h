// Reads adapter files in diffusers', kohya's (which is ComfyUI's) and XLabs' layouts. All show as layers with
// diffusers' names.
#pragma once

#include "adapters/files/keys.h"
#include "base/hash.h"

#define ADAPTER_FILE_NAME "pytorch_lora_weights.safetensors"
#define PEFT_FILE_NAME "adapter_model.safetensors"
enum { ADAPTER_MAX_RANK = 4096 };

typedef struct {
    char *module;
    int64_t inputs, outputs, rank;
    double scale; // alpha / rank
    bool has_magnitude;
    bool scales_inputs; // the magnitudes are the lengths of columns, over all parts of a fused layer
    TensorInfo parts[ADAPTER_PARTS]; // its rows of the file's tensors
    int64_t first_column;            // of B
} AdapterFileLayer;

typedef struct {
    TensorFiles *tensors;
    AdapterFileLayer *layers;
    int layer_count;
    bool is_dora, scales_inputs;
    AdapterLayout layout;
    Publisher publisher; // PUBLISHER_ANY if the file does not show it
    int encoder_keys;
    char *config_path; // of PEFT's adapter_config.json, if that was read
    char *targets;     // kept for adapter_file_covering_target
} AdapterFile;

// The path of the adapter that diffusers or PEFT saved in a folder, which the caller frees; or NULL.
char *adapter_file_in(const char *folder);

// `path` is a file, or such a folder. Fails, naming them, if there are keys that are not a transformer
// layer's A, B, magnitude or alpha, and for a DoRA that scales inputs, which no graph computes. Close it in
// either case.
bool adapter_file_open(const char *path, AdapterFile *file, Error *error);
// The same, but it takes any DoRA, and passes over the keys for text encoders.
bool adapter_file_open_transformer(const char *path, AdapterFile *file, Error *error);
// The two checks that the second call leaves out.
bool adapter_file_check_no_encoder_keys(const AdapterFile *file, Error *error);
bool adapter_file_check_scales_outputs(const AdapterFile *file, Error *error);
void adapter_file_close(AdapterFile *file); // accepts a zeroed one

// Of all that decides what an adapter does: its file, and PEFT's config if that lies beside it.
bool adapter_file_hash(const char *path, Hash *hash, Error *error);

const AdapterFileLayer *adapter_file_find(const AdapterFile *file, const char *module); // NULL if absent
int64_t adapter_file_largest_rank(const AdapterFile *file);
// The default --adapter-target, or a larger named set if only that has all of the file's layers, or else
// exactly those layers. It lasts as long as the file.
const char *adapter_file_covering_target(AdapterFile *file);

// A is [rank, inputs], B [outputs, rank] and the magnitude one row; in `values` the rows are
// `stride` apart. B is multiplied by the layer's scale and by `strength`. Fails if a value is not finite.
bool adapter_file_read(const AdapterFileLayer *layer, AdapterPart part, double strength, float *values,
                       int64_t stride, Error *error);

// Fails, naming them, unless every layer of the file is one of the LoRA's, and fits it. `remedy` ends the
// message.
bool adapter_file_check(const AdapterFile *file, const Adapter *adapter, const char *remedy, Error *error);
// The same for a model's weights, under diffusers' names.
bool adapter_file_check_weights(const AdapterFile *file, const TensorFiles *weights, Error *error);
