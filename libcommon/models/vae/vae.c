#include "models/vae/vae.h"

#include "base/memory.h"
#include "engine/graph/layers.h"
#include "models/vae/qwen_image.h"
#include "models/vae/strips.h"

#include <assert.h>
#include <math.h>

static StripNorm measure(const VaeConfig *config, const StripImage *x, const char *name, bool silu) {
    return strips_measure(x, name,
                          (GroupNormParams){.groups = config->groups, .epsilon = 1e-6F, .silu = silu});
}

static StripImage residual_block(const VaeConfig *config, const StripImage *x, int64_t channels) {
    graph_begin_block(x->g);
    StripImage skip = *x;
    StripNorm norm = measure(config, x, "norm1", true);
    StripImage h =
        strips_convolve(x, (StripConv){"conv1", channels, .norm = &norm, .shortcut_name = "conv_shortcut",
                                       .shortcut = x->channels != channels ? &skip : NULL});
    norm = measure(config, &h, "norm2", true);
    h = strips_convolve(&h, (StripConv){"conv2", channels, .norm = &norm, .addend = &skip});
    graph_end_block(x->g);
    return h;
}

// One head over all pixels.
static StripImage attention_block(const VaeConfig *config, const StripImage *x) {
    Graph *g = x->g;
    int64_t c = x->channels;
    Segment segments[] = {{"to_q", c}, {"to_k", c}, {"to_v", c}};
    AttentionParams params = {.batch = 1, .heads = 1, .scale = 1 / sqrtf((float)c)};
    graph_begin_block(g);
    StripNorm norm = measure(config, x, "group_norm", false);
    Tensor h = strips_read(x, &norm, 0, x->height);
    Tensor qkv = graph_joined_linear(g, h, segments, COUNT_OF(segments), true, NO_TENSOR);
    h = graph_attention(g, tensor_cols(qkv, 0, c), tensor_cols(qkv, c, c), tensor_cols(qkv, 2 * c, c),
                        NO_MASK, params, NO_TENSOR);
    h = graph_linear(g, h, "to_out.0", c, NO_TENSOR);
    h = graph_add(g, strips_read(x, NULL, 0, x->height), h);
    graph_end_block(g);
    return strips_split(g, h, x->height, x->width, x->strip_pixels);
}

// The encoder's levels, which halve the image between them, or the decoder's, which double it.
static StripImage levels(const VaeConfig *config, StripImage x, Resize resize) {
    bool is_up = resize == RESIZE_DOUBLE;
    const char *blocks = is_up ? "decoder.up_blocks" : "encoder.down_blocks";
    for (int level = 0, last = config->levels - 1; level <= last; level++) {
        for (int i = 0; i < config->blocks_per_level + is_up; i++) {
            graph_scope(x.g, "%s.%d.resnets.%d.", blocks, level, i);
            x = residual_block(config, &x,
                               is_up ? config->decoder_widths[last - level] : config->widths[level]);
        }
        if (level < last) {
            graph_scope(x.g, "%s.%d.%s.0.", blocks, level, is_up ? "upsamplers" : "downsamplers");
            x = strips_convolve(&x, (StripConv){"conv", x.channels, .resize = resize});
        }
    }
    return x;
}

static StripImage middle(const VaeConfig *config, const StripImage *x, const char *half) {
    graph_scope(x->g, "%s.mid_block.resnets.0.", half);
    StripImage h = residual_block(config, x, x->channels);
    if (config->has_attention) {
        graph_scope(x->g, "%s.mid_block.attentions.0.", half);
        h = attention_block(config, &h);
    }
    graph_scope(x->g, "%s.mid_block.resnets.1.", half);
    return residual_block(config, &h, h.channels);
}

static Tensor last_layer(const VaeConfig *config, const StripImage *x, int64_t channels) {
    StripNorm norm = measure(config, x, "conv_norm_out", true);
    StripImage y = strips_convolve(x, (StripConv){"conv_out", channels, .norm = &norm});
    return strips_read(&y, NULL, 0, y.height);
}

void vae_build_encoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width) {
    graph_avoid_fp16(g);
    assert(height % vae_reduction(config) == 0 && width % vae_reduction(config) == 0);
    Tensor pixels = graph_input(g, "pixels", graph_type(g), height * width, VAE_IMAGE_CHANNELS);
    StripImage x = strips_split(g, pixels, height, width, config->strip_pixels);
    graph_scope(g, "encoder.");
    x = strips_convolve(&x, (StripConv){"conv_in", .channels = config->widths[0]});
    x = levels(config, x, RESIZE_HALVE);
    x = middle(config, &x, "encoder");
    graph_scope(g, "encoder.");
    Tensor moments = last_layer(config, &x, 2 * config->latent_channels);
    if (config->has_quant_conv) {
        graph_scope(g, "%s", "");
        moments = graph_linear(g, moments, "quant_conv", moments.cols, NO_TENSOR);
    }
    graph_output(g, "moments", moments);
}

void vae_build_decoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width) {
    graph_avoid_fp16(g);
    int64_t reduction = vae_reduction(config), rows = height / reduction, cols = width / reduction;
    assert(height % reduction == 0 && width % reduction == 0);
    Tensor latents = graph_input(g, "latents", graph_type(g), rows * cols, config->latent_channels);
    if (config->has_post_quant_conv) {
        graph_scope(g, "%s", "");
        latents = graph_linear(g, latents, "post_quant_conv", latents.cols, NO_TENSOR);
    }
    StripImage x = strips_split(g, latents, rows, cols, config->strip_pixels);
    graph_scope(g, "decoder.");
    x = strips_convolve(&x, (StripConv){"conv_in", .channels = config->decoder_widths[config->levels - 1]});
    x = middle(config, &x, "decoder");
    x = levels(config, x, RESIZE_DOUBLE);
    graph_scope(g, "decoder.");
    graph_output(g, "pixels", last_layer(config, &x, VAE_IMAGE_CHANNELS));
}

float vae_deviation(float log_variance) {
    return isnan(log_variance) ? log_variance : expf(0.5F * fminf(fmaxf(log_variance, -30), 20));
}

const VaeBuilder vae_builders[] = {
    [VAE_AUTOENCODER_KL] = {vae_config_read, vae_build_encoder, vae_build_decoder},
    [VAE_AUTOENCODER_KL_FLUX2] = {vae_config_read_flux2, vae_build_encoder, vae_build_decoder},
    [VAE_QWEN_IMAGE] = {vae_config_read_qwen_image, qwen_image_vae_build_encoder,
                        qwen_image_vae_build_decoder},
    [VAE_QWEN_IMAGE_21] = {vae_config_read_qwen_image21, qwen_image_vae_build_encoder,
                           qwen_image_vae_build_decoder}};
