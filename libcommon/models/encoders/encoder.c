#include "models/encoders/encoder.h"

static bool read_clip(const JsonFile *file, EncoderConfig *c, Error *error) {
    ClipConfig clip;
    if (!clip_config_read(file, &clip, error))
        return false;
    *c = (EncoderConfig){clip.vocabulary, clip.width, clip.projected_width, clip.positions, .clip = clip};
    return true;
}

static bool open_clip_tokenizer(const char *path, const char *merges_path, bool is_stand_in,
                                Tokenizer **tokenizer, Error *error) {
    bool ok = tokenizer_open_clip(path, merges_path, tokenizer, error);
    if (ok && is_stand_in)
        tokenizer_pad_as_clip_g(*tokenizer);
    return ok;
}

static void build_clip(Graph *g, const EncoderConfig *c, int64_t tokens, unsigned outputs) {
    clip_build(g, &c->clip, tokens, outputs);
}

static void fill_clip_end(const EncoderConfig *c, const int32_t *ids, int64_t tokens, int32_t *end) {
    *end = clip_end_position(&c->clip, ids, tokens);
}

static bool read_t5(const JsonFile *file, EncoderConfig *c, Error *error) {
    T5Config t5;
    if (!t5_config_read(file, &t5, error))
        return false;
    *c = (EncoderConfig){t5.vocabulary, t5.width, .t5 = t5};
    return true;
}

static bool open_t5_tokenizer(const char *path, const char *merges_path, bool is_stand_in,
                              Tokenizer **tokenizer, Error *error) {
    (void)merges_path, (void)is_stand_in;
    return tokenizer_open_t5(path, tokenizer, error);
}

static void build_t5(Graph *g, const EncoderConfig *c, int64_t tokens, unsigned outputs) {
    (void)outputs;
    t5_build(g, &c->t5, tokens);
}

static void fill_t5_buckets(const EncoderConfig *c, const int32_t *ids, int64_t tokens, int32_t *buckets) {
    (void)ids;
    t5_fill_buckets(&c->t5, tokens, buckets);
}

static const EncoderBuilder clip = {read_clip, open_clip_tokenizer, build_clip, "end", fill_clip_end};
static const EncoderBuilder t5 = {read_t5, open_t5_tokenizer, build_t5, "buckets", fill_t5_buckets};

const EncoderBuilder *const encoder_builders[PART_COUNT] = {
    [PART_T5] = &t5, [PART_CLIP_L] = &clip, [PART_CLIP_G] = &clip};
