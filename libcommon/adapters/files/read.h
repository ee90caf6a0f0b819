// Reads adapter files in diffusers', kohya's (which is ComfyUI's) and XLabs' layouts. All show as layers with
// diffusers' names.
#pragma once

#include "adapters/files/keys.h"
#include "base/hash.h"

#define LORA_FILE_NAME "pytorch_lora_weights.safetensors"
#define PEFT_FILE_NAME "adapter_model.safetensors"
enum { LORA_MAX_RANK = 4096 };

typedef struct {
    char *module;
    int64_t inputs, outputs, rank;
    double scale; // alpha / rank
    bool has_magnitude;
    bool scales_inputs; // the magnitudes are the lengths of columns, over all parts of a fused layer
    TensorInfo parts[LORA_PARTS]; // its rows of the file's tensors
    int64_t first_column;         // of B
} LoraFileLayer;

typedef struct {
    TensorFiles *tensors;
    LoraFileLayer *layers;
    int layer_count;
    bool is_dora, scales_inputs;
    LoraLayout layout;
    Publisher publisher; // PUBLISHER_ANY if the file does not show it
    int encoder_keys;
    char *config_path; // of PEFT's adapter_config.json, if that was read
    char *targets;     // kept for lora_file_covering_target
} LoraFile;

// The path of the adapter that diffusers or PEFT saved in a folder, which the caller frees; or NULL.
char *lora_file_in(const char *folder);

// `path` is a file, or such a folder. Fails, naming them, if there are keys that are not a transformer
// layer's A, B, magnitude or alpha, and for a DoRA that scales inputs, which no graph computes. Close it in
// either case.
bool lora_file_open(const char *path, LoraFile *file, Error *error);
// The same, but it takes any DoRA, and passes over the keys for text encoders.
bool lora_file_open_transformer(const char *path, LoraFile *file, Error *error);
// The two checks that the second call leaves out.
bool lora_file_check_no_encoder_keys(const LoraFile *file, Error *error);
bool lora_file_check_scales_outputs(const LoraFile *file, Error *error);
void lora_file_close(LoraFile *file); // accepts a zeroed one

// Of all that decides what an adapter does: its file, and PEFT's config if that lies beside it.
bool lora_file_hash(const char *path, Hash *hash, Error *error);

const LoraFileLayer *lora_file_find(const LoraFile *file, const char *module); // NULL if absent
int64_t lora_file_largest_rank(const LoraFile *file);
// The default --lora-target, or a larger named set if only that has all of the file's layers, or else exactly
// those layers. It lasts as long as the file.
const char *lora_file_covering_target(LoraFile *file);

// A is [rank, inputs], B [outputs, rank] and the magnitude one row; in `values` the rows are
// `stride` apart. B is multiplied by the layer's scale and by `strength`. Fails if a value is not finite.
bool lora_file_read(const LoraFileLayer *layer, LoraPart part, double strength, float *values, int64_t stride,
                    Error *error);

// Fails, naming them, unless every layer of the file is one of the LoRA's, and fits it. `remedy` ends the
// message.
bool lora_file_check(const LoraFile *file, const Lora *lora, const char *remedy, Error *error);
// The same for a model's weights, under diffusers' names.
bool lora_file_check_weights(const LoraFile *file, const TensorFiles *weights, Error *error);
