#include "models/family.h"

const Family flux1_family = {
    .name = "flux1",
    .title = "FLUX.1",
    .builtin = "flux1-dev",
    .architecture = &flux1_architecture,
    .publisher = PUBLISHER_BFL,
    .classes = {"FluxPipeline", "FluxImg2ImgPipeline", "FluxInpaintPipeline", "FluxTransformer2DModel"},
    .text = {[TEXT_CLIP_L] = {"text_encoder", "tokenizer"}, [TEXT_T5] = {"text_encoder_2", "tokenizer_2"}}};
