// The writers of the layouts, one file each, and what they are given (output.c). Use
// adapters/files/write.h.
#pragma once

#include "adapters/files/file.h"

// Gives one part of layer number `layer`, packed, with the scale folded in.
typedef bool (*AdapterReader)(const void *context, int layer, AdapterPart part, float *values, Error *error);

typedef struct {
    AdapterLayout layout; // not XLabs'; kohya's holds no DoRA
    const Family *family; // whose names the keys take; only diffusers' layout may do without
    DType type;           // vectors stay fp32
    json_t *metadata;     // strings, to which those of the layout are added; or NULL
} AdapterFormat;

typedef struct {
    const AdapterFormat *format;
    const AdapterKind *kind;
    const AdapterLayer *layers; // only their modules, kinds and shapes are read
    int count;
    AdapterReader read;
    const void *context;
    const Hash *a_hashes; // for each layer, so that equal A matrices show; or NULL
    int b_exponent;       // B is multiplied by this power of two, and A is divided by it
    TensorWriter *writer;
} AdapterOutput;

PartSize adapter_output_size(const AdapterOutput *output, int layer, AdapterPart part);
bool adapter_output_read(const AdapterOutput *output, int layer, AdapterPart part, float *values,
                         Error *error);
bool adapter_output_append(const AdapterOutput *output, int layer, AdapterPart part, Error *error);
// Declares a part of this size in the shape that other programs expect, which is a convolution's for some
// layers.
void adapter_output_declare(const AdapterOutput *output, const char *key, const char *module,
                            AdapterPart part, PartSize size);

// Each adds its metadata, and declares and appends every tensor.
bool adapter_write_diffusers(const AdapterOutput *output, Error *error);
bool adapter_write_kohya(const AdapterOutput *output, Error *error);
bool adapter_write_lokr(const AdapterOutput *output, Error *error);
