// An open adapter file (adapters/files/read.h). Whatever its layout, it shows as layers with diffusers'
// names.
#pragma once

#include "adapters/adapter.h"
#include "base/name_list.h"
#include "models/family.h"

#define ADAPTER_FILE_NAME "pytorch_lora_weights.safetensors"
#define ORIGINAL_KEY_PREFIX "diffusion_model."
#define PEFT_FILE_NAME "adapter_model.safetensors"
#define REMEDY_OWN_MODEL "give --model the model that this adapter was trained on"

// ComfyUI uses kohya's. A LoKr has LyCORIS's if its keys have underscores, and else counts as diffusers'.
typedef enum { LAYOUT_DIFFUSERS, LAYOUT_KOHYA, LAYOUT_XLABS, LAYOUT_LYCORIS } AdapterLayout;

typedef struct {
    char *module;
    const AdapterKind *kind;
    int64_t inputs, outputs, rank;
    double scale; // alpha / rank
    // A DoRA whose magnitudes are the norms of columns, not rows. They run through all parts of a fused
    // layer.
    bool scales_inputs;
    TensorInfo parts[ADAPTER_PARTS]; // this layer's rows of the file's tensors
    int64_t first_column;            // of B
    KroneckerShape kronecker;
    TensorInfo w1_b; // of a LoKr whose w1 is a product too; otherwise zeroed
} AdapterFileLayer;

typedef struct {
    TensorFiles *tensors;
    AdapterFileLayer *layers;
    int layer_count;
    const AdapterKind *kind; // covers those of its layers
    bool scales_inputs;
    AdapterLayout layout;
    const Family *family;      // NULL if neither the file nor a model at hand shows it
    const PublishedSize *size; // the published model of that family that has its layers, or NULL
    NameList unpublished;      // for adapter_check_published
    int encoder_keys;
    char *config_path; // of PEFT's adapter_config.json, if that was read
    char *targets;     // kept for adapter_file_covering_target
} AdapterFile;

// The path of the adapter that diffusers or PEFT saved in a folder, which the caller frees; or NULL.
char *adapter_file_in(const char *folder);

void adapter_file_close(AdapterFile *file); // accepts a zeroed one

const AdapterFileLayer *adapter_file_find(const AdapterFile *file, const char *module); // NULL if absent
AdapterLayer adapter_file_layer_shape(const AdapterFileLayer *layer); // it borrows the module's name
PartSize adapter_file_part_size(const AdapterFileLayer *layer, AdapterPart part);
int64_t adapter_file_largest_rank(const AdapterFile *file);
// A --lora-target for the file: the first default set that covers its layers, or else exactly those layers.
// Its family is known. It lasts as long as the file.
const char *adapter_file_covering_target(AdapterFile *file);

// Reads a part, with its rows `stride` apart in `values`, or packed if that is 0. SCALED_PART is multiplied
// by the layer's scale and by `strength`. Fails if a value is not finite.
bool adapter_file_read(const AdapterFileLayer *layer, AdapterPart part, double strength, float *values,
                       int64_t stride, Error *error);

// Whether the layer does nothing without references, so that a graph which has none lacks it.
bool adapter_file_layer_needs_references(const AdapterFile *file, const AdapterFileLayer *layer);

// Fails, naming them, unless every layer of the file is one of the adapter's, and fits it, or needs
// references. `remedy` ends the message.
bool adapter_file_check(const AdapterFile *file, const Adapter *adapter, const char *remedy, Error *error);
// For an adapter that is trained further: fails if layers that need references would be lost.
bool adapter_file_check_kept(const AdapterFile *file, const Adapter *adapter, Error *error);
// The failure of adapter_file_check, if there are misfits.
bool adapter_file_refuse_misfits(const AdapterFile *file, const NameList *misfits, const char *remedy,
                                 Error *error);
// As adapter_file_check, for a model's weights, under diffusers' names.
bool adapter_file_check_weights(const AdapterFile *file, const TensorFiles *weights, Error *error);

// The tensor's columns, which include the kernel if the module is a convolution; 0 if it is no such matrix.
int64_t adapter_matrix_columns(const TensorInfo *tensor, const char *module);
