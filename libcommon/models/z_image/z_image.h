// What the files of Z-Image's folder share.
#pragma once

#include "models/family.h"
#include "models/layout.h"

// Positions in TransformerConfig.own.
enum { Z_IMAGE_REFINER_BLOCKS }; // of each kind

// The image and the text are each extended to a multiple of this many tokens, with a learned token.
enum { Z_IMAGE_TOKEN_MULTIPLE = 32 };

extern const Architecture z_image_architecture;
extern const WeightNaming z_image_naming;

void z_image_infer_config(json_t *config, const TensorFiles *files);

// The layout's inputs, in a graph. The joint sequence is the image's rows and then the text's, so the padding
// that evens out a batch comes last, where a count of keys masks it.
typedef struct {
    int64_t image_rows, text_rows; // with their padding, for the whole batch
    Tensor angles;                 // a row for each row of the joint sequence
    Tensor text_keys, joint_keys;  // each sample's count
    Tensor is_text, is_padding;    // fp32 [text rows, width], of ones and zeros
} ZImageLayout;

ZImageLayout z_image_layout_inputs(Graph *g, const TransformerConfig *config, PassShape shape);
TokenLayout z_image_list_layout(const TransformerConfig *config, PassShape shape);
void z_image_fill_layout(const TransformerConfig *config, PassShape shape, const int64_t *text_lengths,
                         const TokenLayout *layout);
