// A diffusion transformer of any family, as two graphs. The first turns (sigma, guidance, pooled text) into
// shifts, scales and gates; while its weights are frozen it can run ahead, for many samples at once. The
// second predicts the velocity. models/tokens.h prepares their inputs.
#pragma once

#include "base/json.h"
#include "engine/graph/graph.h"
#include "models/latent_grid.h"

enum { SINUSOID_WIDTH = 256, ROPE_AXES = 3, MAX_BLOCKS = 256 };

typedef struct Architecture Architecture;
typedef struct Family Family; // models/family.h

typedef struct {
    const Family *family;
    const Architecture *architecture;
    int64_t double_blocks, single_blocks;
    int64_t heads, head_size, width;
    int64_t latent_channels, token_width; // token_width is a patch's features
    int64_t text_width, pooled_width;
    bool has_guidance, has_qk_norm;
    int64_t axis_widths[ROPE_AXES];      // FLUX.1: how a head's rotary pairs are shared between the axes
    int64_t grid;                        // SD3: the side of its position table, in tokens
    bool has_dual_attention[MAX_BLOCKS]; // SD3.5 Medium

    int64_t clip_tokens; // SD3: CLIP's share of the text tokens, before T5's

    // How the model is meant to be used (models/variant.h).
    const char *variant;     // a built-in model's name
    bool variant_is_assumed; // another has the same layers, and nothing said which this is
    int64_t text_tokens, sampling_steps;
    double sampling_guidance; // without a guidance input, the classifier-free scale, where 1 is off
    bool is_step_distilled;
} TransformerConfig;

typedef struct {
    int64_t batch, text_tokens, width_px, height_px;
} PassShape;

typedef struct {
    char module[64];
    int vectors; // of the model's width
} ModulationLayer;

// One model file.
struct Architecture {
    const char *class_name;
    // Given the sizes that all families spell alike, reads the rest.
    bool (*read_config)(const JsonFile *file, TransformerConfig *config, Error *error);
    // In the order in which `velocity` takes them. Returns their count.
    int (*list_modulation)(const TransformerConfig *config, ModulationLayer *layers);
    // Inputs: "latents" [image tokens * batch, token width], "text" [text tokens * batch, D] and "positions".
    // `modulation` is fp32 [batch, modulation width]. Returns fp32, shaped as the latents.
    Tensor (*velocity)(Graph *g, const TransformerConfig *config, PassShape shape, Tensor modulation);
    // The input "positions": four bytes an element.
    DType position_type;
    int64_t (*position_count)(const TransformerConfig *config, PassShape shape);
    void (*fill_positions)(const TransformerConfig *config, PassShape shape, void *positions);
    bool velocity_has_channels_last; // within a patch; the latents always have them first
    bool has_static_shift;           // trained with one timestep shift for all sizes
};

extern const Architecture flux1_architecture, sd3_architecture;

// From transformer/config.json.
bool transformer_config_read(const JsonFile *file, TransformerConfig *config, Error *error);

// Fails if an image of this size is past the model's position table.
bool transformer_check_size(const TransformerConfig *config, int64_t width_px, int64_t height_px,
                            Error *error);

static inline int64_t image_tokens(int64_t width_px, int64_t height_px) {
    return width_px / TOKEN_PX * (height_px / TOKEN_PX);
}

// The values that the modulation graph gives for one sample.
int64_t transformer_modulation_width(const TransformerConfig *config);

// Inputs: "sigma" and, if the model has it, "guidance" (sinusoids, [samples, 256]); "pooled" [samples, P].
// Returns fp32 [samples, modulation width].
Tensor transformer_modulation(Graph *g, const TransformerConfig *config, int64_t samples);

// The same shape, as the input "modulation".
Tensor transformer_modulation_input(Graph *g, const TransformerConfig *config, int64_t samples);
