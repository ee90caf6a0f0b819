#include "models/encoders/encoder.h"

const EncoderBuilder *const encoder_builders[PART_COUNT] = {[PART_T5] = &t5_builder,
                                                            [PART_CLIP_L] = &clip_builder,
                                                            [PART_CLIP_G] = &clip_builder,
                                                            [PART_LANGUAGE_MODEL] = &qwen3_builder};
