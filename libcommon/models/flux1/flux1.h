// What the files of FLUX.1's folder share.
#pragma once

#include "models/family.h"

extern const Architecture flux1_architecture;
extern const WeightNaming flux1_naming;
