#include "models/vae.h"

#include "base/memory.h"
#include "engine/layers.h"

#include <assert.h>
#include <math.h>

typedef struct {
    Graph *g;
    const VaeConfig *config;
    int64_t height, width; // of the current level
} Vae;

static Tensor norm(const Vae *vae, Tensor x, const char *name, bool silu) {
    GroupNormParams params = {.groups = vae->config->groups, .epsilon = 1e-6F, .silu = silu};
    return graph_group_norm(vae->g, x, name, params);
}

static Tensor convolve(const Vae *vae, Tensor x, const char *name, int64_t channels) {
    ImageParams same_size = {vae->height, vae->width, vae->height, vae->width, .stride = 1, .pad = 1};
    return graph_conv(vae->g, x, name, channels, same_size);
}

// With no padding before the first pixel, the zeros fall on the right and bottom only.
static Tensor downsample(Vae *vae, Tensor x) {
    ImageParams halve = {vae->height, vae->width, vae->height / 2, vae->width / 2, .stride = 2, .pad = 0};
    vae->height /= 2;
    vae->width /= 2;
    return graph_conv(vae->g, x, "conv", x.cols, halve);
}

static Tensor upsample(Vae *vae, Tensor x) {
    x = graph_upsample(vae->g, x, vae->height, vae->width);
    vae->height *= 2;
    vae->width *= 2;
    return convolve(vae, x, "conv", x.cols);
}

static Tensor residual_block(const Vae *vae, Tensor x, int64_t channels) {
    graph_begin_block(vae->g);
    Tensor h = convolve(vae, norm(vae, x, "norm1", true), "conv1", channels);
    h = convolve(vae, norm(vae, h, "norm2", true), "conv2", channels);
    if (x.cols != channels)
        x = graph_linear(vae->g, x, "conv_shortcut", channels, NO_TENSOR);
    x = graph_add(vae->g, x, h);
    graph_end_block(vae->g);
    return x;
}

// One head over all pixels.
static Tensor attention_block(const Vae *vae, Tensor x) {
    Graph *g = vae->g;
    int64_t c = x.cols;
    Segment segments[] = {{"to_q", c}, {"to_k", c}, {"to_v", c}};
    AttentionParams params = {.batch = 1, .heads = 1, .scale = 1 / sqrtf((float)c)};
    graph_begin_block(g);
    Tensor h = norm(vae, x, "group_norm", false);
    Tensor qkv = graph_joined_linear(g, h, segments, COUNT_OF(segments), true, NO_TENSOR);
    h = graph_attention(g, tensor_cols(qkv, 0, c), tensor_cols(qkv, c, c), tensor_cols(qkv, 2 * c, c),
                        NO_TENSOR, params, NO_TENSOR);
    x = graph_add(g, x, graph_linear(g, h, "to_out.0", c, NO_TENSOR));
    graph_end_block(g);
    return x;
}

static Tensor middle(const Vae *vae, Tensor x, const char *half) {
    graph_scope(vae->g, "%s.mid_block.resnets.0.", half);
    x = residual_block(vae, x, x.cols);
    if (vae->config->has_attention) {
        graph_scope(vae->g, "%s.mid_block.attentions.0.", half);
        x = attention_block(vae, x);
    }
    graph_scope(vae->g, "%s.mid_block.resnets.1.", half);
    return residual_block(vae, x, x.cols);
}

void vae_build_encoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width) {
    assert(height % vae_reduction(config) == 0 && width % vae_reduction(config) == 0);
    Vae vae = {g, config, height, width};
    Tensor x = graph_input(g, "pixels", graph_type(g), height * width, VAE_IMAGE_CHANNELS);
    graph_scope(g, "encoder.");
    x = convolve(&vae, x, "conv_in", config->widths[0]);
    for (int level = 0; level < config->levels; level++) {
        for (int i = 0; i < config->blocks_per_level; i++) {
            graph_scope(g, "encoder.down_blocks.%d.resnets.%d.", level, i);
            x = residual_block(&vae, x, config->widths[level]);
        }
        if (level < config->levels - 1) {
            graph_scope(g, "encoder.down_blocks.%d.downsamplers.0.", level);
            x = downsample(&vae, x);
        }
    }
    x = middle(&vae, x, "encoder");
    graph_scope(g, "encoder.");
    x = convolve(&vae, norm(&vae, x, "conv_norm_out", true), "conv_out", 2 * config->latent_channels);
    if (config->has_quant_conv) {
        graph_scope(g, "%s", "");
        x = graph_linear(g, x, "quant_conv", x.cols, NO_TENSOR);
    }
    graph_output(g, "moments", x);
}

void vae_build_decoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width) {
    int64_t reduction = vae_reduction(config);
    assert(height % reduction == 0 && width % reduction == 0);
    Vae vae = {g, config, height / reduction, width / reduction};
    Tensor x = graph_input(g, "latents", graph_type(g), vae.height * vae.width, config->latent_channels);
    if (config->has_post_quant_conv) {
        graph_scope(g, "%s", "");
        x = graph_linear(g, x, "post_quant_conv", x.cols, NO_TENSOR);
    }
    graph_scope(g, "decoder.");
    x = convolve(&vae, x, "conv_in", config->widths[config->levels - 1]);
    x = middle(&vae, x, "decoder");
    for (int level = 0; level < config->levels; level++) {
        for (int i = 0; i < config->blocks_per_level + 1; i++) {
            graph_scope(g, "decoder.up_blocks.%d.resnets.%d.", level, i);
            x = residual_block(&vae, x, config->widths[config->levels - 1 - level]);
        }
        if (level < config->levels - 1) {
            graph_scope(g, "decoder.up_blocks.%d.upsamplers.0.", level);
            x = upsample(&vae, x);
        }
    }
    graph_scope(g, "decoder.");
    x = convolve(&vae, norm(&vae, x, "conv_norm_out", true), "conv_out", VAE_IMAGE_CHANNELS);
    graph_output(g, "pixels", x);
}

float vae_deviation(float log_variance) {
    return isnan(log_variance) ? log_variance : expf(0.5F * fminf(fmaxf(log_variance, -30), 20));
}
