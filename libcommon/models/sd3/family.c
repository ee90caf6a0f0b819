#include "models/family.h"

extern const WeightNaming sd3_naming;

const Family sd3_family = {.name = "sd3",
                           .title = "SD3",
                           .builtin = "sd3-medium",
                           .architecture = &sd3_architecture,
                           .naming = &sd3_naming,
                           .classes = {"StableDiffusion3Pipeline", "StableDiffusion3Img2ImgPipeline",
                                       "StableDiffusion3InpaintPipeline", "SD3Transformer2DModel"},
                           .text = {[TEXT_CLIP_L] = {"text_encoder", "tokenizer"},
                                    [TEXT_CLIP_G] = {"text_encoder_2", "tokenizer_2"},
                                    [TEXT_T5] = {"text_encoder_3", "tokenizer_3"}},
                           .t5_is_optional = true,
                           .takes_clip_states = true};
