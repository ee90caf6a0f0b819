// The VAE's tensors in Black Forest Labs' and Stability's files.
#pragma once

#include "safetensors/safetensors.h"

// Shows the tensors under diffusers' names and shapes, if they have the publishers'.
bool vae_use_diffusers_names(TensorFiles *files, Error *error);
