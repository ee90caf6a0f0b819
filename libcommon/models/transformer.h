// A diffusion transformer of any family, as two graphs. The modulation graph turns the noise level, the
// guidance scale and the text's vectors into shifts, scales and gates; while its weights are frozen it can
// run ahead, for many samples at once. The velocity graph does the rest. models/tokens.h prepares their
// inputs.
#pragma once

#include "base/json.h"
#include "models/latent_grid.h"
#include "models/modulation.h"
#include "models/timestep_law.h"

#include <string.h>

enum { MAX_ROPE_AXES = 4, MAX_BLOCKS = 256, OWN_SIZES = MAX_BLOCKS + 32 };

// A text record is a list of named tensors. A sequence, [text tokens, width], is an input of the velocity
// graph, and a vector, [width], of the modulation graph.
typedef enum { TEXT_SEQUENCE, TEXT_VECTOR, TEXT_KINDS } TextKind;
enum { MAX_TEXT_TENSORS = 4 };

typedef struct {
    const char *name; // in the cache, and of the graph's input
    TextKind kind;
    int64_t width;
} TextTensor;

typedef struct Architecture Architecture;
typedef struct Family Family;           // models/family.h
typedef struct TokenLayout TokenLayout; // models/layout.h
typedef struct Variant Variant;         // models/variant.h

typedef struct {
    const Family *family;
    const Architecture *architecture;
    int64_t double_blocks, single_blocks;
    int64_t heads, head_size, width, mlp_width;
    int64_t latent_channels, token_width;  // token_width is a patch's features
    int64_t patch, latent_px;              // a token's side in latent pixels, and theirs in image pixels
    TextTensor text[MAX_TEXT_TENSORS + 1]; // in the order of Family.text; ends with a NULL name
    bool has_guidance, has_qk_norm;
    bool has_next_sigma;                // a flow map, which is told where its step ends
    bool has_bias;                      // in the modulation layers, and in MMDiT's others
    int rope_axes;                      // with rotary positions; otherwise 0
    int64_t axis_widths[MAX_ROPE_AXES]; // a head's features for each axis
    double rope_theta;
    int64_t grid;           // with a table of positions: its side, in tokens; otherwise 0
    int64_t own[OWN_SIZES]; // what only the family's folder reads, at positions that it names

    int64_t fixed_text_tokens; // those of a text's tokens that --max-sequence-length does not count
    int64_t most_text_tokens;  // that have a position; 0 if any number does

    const Variant *variant;  // how the model is meant to be used
    bool variant_is_assumed; // another has the same layers, and nothing said which this is
    int64_t text_tokens;     // the rows of a text at the variant's usual length
} TransformerConfig;

// The pictures that an editing model is shown beside the one that it makes, in order. Their sides are
// multiples of TOKEN_PX.
enum { MAX_REFERENCES = 8 };
typedef struct {
    int count;
    struct {
        int32_t width_px, height_px;
    } sizes[MAX_REFERENCES];
} ReferenceSizes;

typedef struct {
    int64_t batch, text_tokens, width_px, height_px;
    ReferenceSizes references; // of every sample
    // If not 0, a sample's rows of the input "references": their tokens, then zeros that the graph masks.
    // A count of keys masks only one run of padding, so each text then has exactly `text_tokens` rows.
    int64_t padded_reference_rows;
} PassShape;

// A family's graphs and their inputs.
struct Architecture {
    const char *class_name; // diffusers'
    // Sets the sizes, from transformer/config.json. The text tensors come from the family's row, and only a
    // width that no one key gives is set here.
    bool (*read_config)(const JsonFile *file, TransformerConfig *config, Error *error);

    // The input of every modulation layer. It reads the text's vectors, and "sigma" and, if the model has it,
    // "guidance", which are [samples, SINUSOID_WIDTH] as `embed_scalar` fills them.
    Tensor (*conditioning)(Graph *g, const TransformerConfig *config, int64_t samples);
    // In its place, where the vectors are not each a linear layer of one input: writes all of the layers'
    // `outputs`. It may also read "zero_sigma" and "next_sigma", as the flags say.
    void (*modulate)(Graph *g, const TransformerConfig *config, const ModulationLayers *layers);
    bool reads_zero_sigma; // for the tokens that are never noised
    void (*embed_scalar)(float value, float *row);
    void (*list_modulation)(const TransformerConfig *config, ModulationLayers *layers);

    // Estimates noise - latent, in fp32 and shaped as the input "latents", [image tokens * batch, token
    // width]. It also reads the layout, the text's sequences, [text tokens * batch, width], and with
    // references their clean latents, one after another: "references", [their tokens * batch, token width].
    Tensor (*velocity)(Graph *g, const TransformerConfig *config, PassShape shape,
                       const ModulationLayers *modulation);
    bool velocity_is_negated; // it estimates latent - noise instead, and models/tokens.h turns the sign
    bool latents_have_channels_last, velocity_has_channels_last; // within a patch
    bool token_is_latent_pixel; // so the VAE shrinks an image TOKEN_PX times, and nothing is packed
    int64_t side_multiple_px;   // of an image's sides, where TOKEN_PX is not enough; otherwise 0

    // The first gives the inputs' names and sizes, and the second their values.
    TokenLayout (*list_layout)(const TransformerConfig *config, PassShape shape);
    void (*fill_layout)(const TransformerConfig *config, PassShape shape, const int64_t *text_lengths,
                        const TokenLayout *layout);
    // 0 if every text has the same rows, padded by its encoder. Otherwise each has its own, and a pass's
    // `text_tokens` is at least this. The rows past a sample's text are zeros, and the graph masks them.
    int64_t least_text_rows;
    // What stands in for it where the cache's texts were encoded with their padding masked, if the
    // transformer then masks it too; otherwise NULL.
    const Architecture *for_masked_texts;

    // For training, unless the user chooses. The shift is LAW_SHIFT's, or 0 for the option's own default.
    TimestepLaw timestep_law;
    double timestep_shift;
    // See SigmaSchedule.
    bool sampling_ends_at_table_minimum;
    double (*sampling_log_shift)(int64_t image_tokens, int64_t steps);
};

// From transformer/config.json.
bool transformer_config_read(const JsonFile *file, TransformerConfig *config, Error *error);

// Fails if the model takes no image of this size.
bool transformer_check_size(const TransformerConfig *config, int64_t width_px, int64_t height_px,
                            Error *error);

static inline int64_t image_tokens(int64_t width_px, int64_t height_px) {
    return width_px / TOKEN_PX * (height_px / TOKEN_PX);
}

static inline int64_t reference_tokens(const ReferenceSizes *references) {
    int64_t tokens = 0;
    for (int i = 0; i < references->count; i++)
        tokens += image_tokens(references->sizes[i].width_px, references->sizes[i].height_px);
    return tokens;
}

static inline bool reference_sizes_equal(const ReferenceSizes *a, const ReferenceSizes *b) {
    return a->count == b->count && !memcmp(a->sizes, b->sizes, (size_t)a->count * sizeof *a->sizes);
}

// A sample's rows of the input "references".
static inline int64_t reference_rows(PassShape shape) {
    return shape.padded_reference_rows ? shape.padded_reference_rows : reference_tokens(&shape.references);
}

// Whether the text's rows may hold padding to mask. They then come last, where a count of keys does that.
static inline bool pass_ends_with_text(const TransformerConfig *config, PassShape shape) {
    return config->architecture->least_text_rows && !shape.padded_reference_rows;
}

static inline bool pass_has_padding(const TransformerConfig *config, PassShape shape) {
    return config->architecture->least_text_rows || shape.padded_reference_rows;
}

// The first of the text's sequences; all have the same rows and type.
static inline const TextTensor *transformer_text_sequence(const TransformerConfig *config) {
    const TextTensor *tensor = config->text;
    while (tensor->name && tensor->kind != TEXT_SEQUENCE)
        tensor++;
    return tensor;
}

// The `text_tokens` of a pass whose longest text has this many rows. Each size is planned and warmed up, so
// there are few.
int64_t transformer_text_rows(const TransformerConfig *config, int64_t longest);

// The shape of a pass of one sample, whose text has this many rows. References come in countless sizes, so
// they too are padded to a few.
PassShape transformer_pass_shape(const TransformerConfig *config, int64_t text_length, int64_t width_px,
                                 int64_t height_px, const ReferenceSizes *references);

// Builds the modulation graph, and returns fp32 [samples, modulation width].
Tensor transformer_modulation(Graph *g, const TransformerConfig *config, int64_t samples);

// A pass either takes its modulation as the input "modulation", or holds the modulation graph too.
typedef enum { MODULATION_IS_INPUT, MODULATION_IN_PASS } ModulationSource;

// Builds the velocity graph, and returns its prediction.
Tensor transformer_velocity(Graph *g, const TransformerConfig *config, PassShape shape,
                            ModulationSource source);
