// The rounding of x in an fp8 product.
#pragma once

#include "kernels/cpu/backend.h"

// `rounded` has x's shape and type. It receives the values that the e4m3 codes stand for.
void round_to_fp8(const Cpu *cpu, const OpCall *call, const Matrix *rounded);
