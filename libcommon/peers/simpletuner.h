// The parts of SimpleTuner's hook.
#pragma once

#include "peers/translation.h"

#include <math.h>

enum { SIDE_STEP_PX = 64 };

// The side of a square of that area.
static inline double simpletuner_side_px(double megapixels, int step_px) {
    return round(sqrt(fmax(megapixels, 0) * 1e6) / step_px) * step_px;
}

// simpletuner_assistant.c. `flavour` is "" if the file names a model and no flavour.
void simpletuner_take_assistant(Translation *t, const char *flavour);

// simpletuner_backends.c: where the config file and its list of backends decide something together.
void simpletuner_take_backends(Translation *t);

// simpletuner_lycoris.c: lora_type = lycoris, and its lycoris_config.
void simpletuner_take_lycoris(Translation *t);
