// The definitions of a LoKr's ops.
#pragma once

#include "kernels/ops.h"

void reference_kronecker(const OpCall *call);
void reference_kronecker_gradient(const OpCall *call);
