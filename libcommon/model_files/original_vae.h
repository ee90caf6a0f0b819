// A VAE's single file, which has its publisher's names for the tensors.
#pragma once

#include "safetensors/safetensors.h"

// Shows the tensors under diffusers' names, if they have Black Forest Labs', Stability's or Wan's.
bool vae_use_diffusers_names(TensorFiles *files, Error *error);
