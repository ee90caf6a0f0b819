#include "models/family.h"

extern const WeightNaming flux1_naming;

const Family flux1_family = {
    .name = "flux1",
    .title = "FLUX.1",
    .builtin = "flux1-dev",
    .architecture = &flux1_architecture,
    .naming = &flux1_naming,
    .classes = {"FluxPipeline", "FluxImg2ImgPipeline", "FluxInpaintPipeline", "FluxTransformer2DModel"},
    .text = {[TEXT_CLIP_L] = {"text_encoder", "tokenizer"}, [TEXT_T5] = {"text_encoder_2", "tokenizer_2"}}};
