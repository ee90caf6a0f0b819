// Whose published VAE a VAE is. Sizes alone do not tell: two may have the same shapes, and other latents.
#pragma once

#include "models/family.h"
#include "models/vae/config.h"

typedef struct {
    int64_t channels;
    double scale, shift;    // a scale of 0 if only the tensors are known,
    bool has_channel_norms; // which then show whether it has Qwen-Image's design
} VaeTraits;

static inline VaeTraits vae_traits(const VaeConfig *config) {
    return (VaeTraits){config->latent_channels, config->norm.scale, .shift = config->norm.shift};
}

// The titles of the families that publish such a VAE, which the caller frees. NULL if `own` is among them, or
// if there is none.
char *vae_other_families(const Family *own, VaeTraits vae);

// Fails, naming them, if there are any. `name` is the VAE's in the message.
bool vae_check_family(const Family *own, VaeTraits vae, const char *name, Error *error);
