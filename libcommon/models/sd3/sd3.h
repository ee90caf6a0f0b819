// What the files of SD3's folder share.
#pragma once

#include "models/family.h"

// Positions in TransformerConfig.own.
enum {
    SD3_DUAL_BLOCK_COUNT, // of SD3.5 Medium's blocks with a second attention
    SD3_HAS_DUAL,         // and on: whether each block is one of them
};

extern const Architecture sd3_architecture;
extern const WeightNaming sd3_naming;
