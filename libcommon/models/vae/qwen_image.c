#include "models/vae/qwen_image.h"

#include "engine/graph/layers.h"
#include "models/vae/shortcuts.h"

#include <assert.h>
#include <math.h>

static StripImage residual_block(const StripImage *x, int64_t channels) {
    graph_begin_block(x->g);
    StripImage skip = *x;
    StripNorm norm = strips_channel_norm(x, "norm1", true);
    StripImage h =
        strips_convolve(x, (StripConv){"conv1", channels, .norm = &norm, .shortcut_name = "conv_shortcut",
                                       .shortcut = x->channels != channels ? &skip : NULL});
    norm = strips_channel_norm(&h, "norm2", true);
    h = strips_convolve(&h, (StripConv){"conv2", channels, .norm = &norm, .addend = &skip});
    graph_end_block(x->g);
    return h;
}

// One head over all pixels.
static StripImage attention_block(const StripImage *x) {
    Graph *g = x->g;
    int64_t c = x->channels;
    AttentionParams params = {.batch = 1, .heads = 1, .scale = 1 / sqrtf((float)c)};
    graph_begin_block(g);
    StripNorm norm = strips_channel_norm(x, "norm", false);
    Tensor qkv = graph_linear(g, strips_read(x, &norm, 0, x->height), "to_qkv", 3 * c, NO_TENSOR);
    Tensor h = graph_attention(g, tensor_cols(qkv, 0, c), tensor_cols(qkv, c, c), tensor_cols(qkv, 2 * c, c),
                               NO_MASK, params, NO_TENSOR);
    h = graph_linear(g, h, "proj", c, NO_TENSOR);
    h = graph_add(g, strips_read(x, NULL, 0, x->height), h);
    graph_end_block(g);
    return strips_split(g, h, x->height, x->width, x->strip_pixels);
}

static StripImage middle(const StripImage *x, const char *half) {
    graph_scope(x->g, "%s.mid_block.resnets.0.", half);
    StripImage h = residual_block(x, x->channels);
    graph_scope(x->g, "%s.mid_block.attentions.0.", half);
    h = attention_block(&h);
    graph_scope(x->g, "%s.mid_block.resnets.1.", half);
    return residual_block(&h, h.channels);
}

// Without shortcuts, the encoder's blocks and downsamplers are numbered in one list.
static StripImage plain_down_level(const VaeConfig *config, StripImage x, int level) {
    int blocks = (int)config->blocks_per_level, first = level * (blocks + 1);
    for (int i = 0; i < blocks; i++) {
        graph_scope(x.g, "encoder.down_blocks.%d.", first + i);
        x = residual_block(&x, config->widths[level]);
    }
    if (level == config->levels - 1)
        return x;
    graph_scope(x.g, "encoder.down_blocks.%d.", first + blocks);
    return strips_convolve(&x, (StripConv){"resample.1", x.channels, .resize = RESIZE_HALVE});
}

// The shortcut is made first, so that the level's larger input need not outlive its first block.
static StripImage residual_down_level(const VaeConfig *config, StripImage x, int level) {
    bool is_last = level == config->levels - 1;
    graph_scope(x.g, "encoder.down_blocks.%d.", level);
    StripImage skip = is_last ? x : shortcut_down(&x, config->widths[level], 1 + config->halves_time[level]);
    for (int i = 0; i < config->blocks_per_level; i++) {
        graph_scope(x.g, "encoder.down_blocks.%d.resnets.%d.", level, i);
        x = residual_block(&x, config->widths[level]);
    }
    graph_scope(x.g, "encoder.down_blocks.%d.downsampler.", level);
    if (!is_last)
        return strips_convolve(&x, (StripConv){"resample.1", x.channels, RESIZE_HALVE, .addend = &skip});
    for (int i = 0; i < x.count; i++)
        x.strips[i] = graph_add(x.g, skip.strips[i], x.strips[i]);
    return x;
}

// Levels count from the image's side, and the decoder's blocks from the latent's.
static StripImage up_level(const VaeConfig *config, const StripImage *input, int level) {
    int number = config->levels - 1 - level;
    StripImage x = *input;
    for (int i = 0; i <= config->blocks_per_level; i++) {
        graph_scope(x.g, "decoder.up_blocks.%d.resnets.%d.", number, i);
        x = residual_block(&x, config->decoder_widths[level]);
    }
    if (level == 0)
        return x;
    graph_scope(x.g, "decoder.up_blocks.%d.", number);
    if (!config->has_level_shortcuts)
        return strips_convolve(
            &x, (StripConv){"upsamplers.0.resample.1", x.channels / 2, .resize = RESIZE_DOUBLE});
    x = strips_convolve(&x, (StripConv){"upsampler.resample.1", x.channels, .resize = RESIZE_DOUBLE});
    shortcut_add_up(input, 1 + config->halves_time[level - 1], &x);
    return x;
}

static Tensor last_layer(const StripImage *x, int64_t channels) {
    StripNorm norm = strips_channel_norm(x, "norm_out", true);
    StripImage y = strips_convolve(x, (StripConv){"conv_out", channels, .norm = &norm});
    return strips_read(&y, NULL, 0, y.height);
}

void qwen_image_vae_build_encoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width) {
    graph_avoid_fp16(g);
    assert(height % vae_reduction(config) == 0 && width % vae_reduction(config) == 0);
    Tensor pixels = graph_input(g, "pixels", graph_type(g), height * width, config->pixel_channels);
    StripImage x = strips_split(g, pixels, height, width, config->strip_pixels);
    graph_scope(g, "encoder.");
    x = strips_convolve(&x, (StripConv){"conv_in", .channels = config->widths[0]});
    for (int level = 0; level < config->levels; level++)
        x = (config->has_level_shortcuts ? residual_down_level : plain_down_level)(config, x, level);
    x = middle(&x, "encoder");
    graph_scope(g, "encoder.");
    Tensor moments = last_layer(&x, 2 * config->latent_channels);
    graph_scope(g, "%s", "");
    graph_output(g, "moments", graph_linear(g, moments, "quant_conv", moments.cols, NO_TENSOR));
}

void qwen_image_vae_build_decoder(Graph *g, const VaeConfig *config, int64_t height, int64_t width) {
    graph_avoid_fp16(g);
    int64_t reduction = vae_reduction(config), rows = height / reduction, cols = width / reduction;
    assert(height % reduction == 0 && width % reduction == 0);
    Tensor latents = graph_input(g, "latents", graph_type(g), rows * cols, config->latent_channels);
    graph_scope(g, "%s", "");
    latents = graph_linear(g, latents, "post_quant_conv", latents.cols, NO_TENSOR);
    StripImage x = strips_split(g, latents, rows, cols, config->strip_pixels);
    graph_scope(g, "decoder.");
    x = strips_convolve(&x, (StripConv){"conv_in", .channels = config->decoder_widths[config->levels - 1]});
    x = middle(&x, "decoder");
    for (int level = config->levels - 1; level >= 0; level--)
        x = up_level(config, &x, level);
    graph_scope(g, "decoder.");
    graph_output(g, "pixels", last_layer(&x, config->pixel_channels));
}
