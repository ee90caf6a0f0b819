#include "models/vae/published.h"

#include "base/memory.h"
#include "models/builtin.h"

static bool publishes(const Family *family, VaeTraits vae) {
    json_auto_t *model = builtin_model_by_name(family->variants->name);
    bool has_channel_norms = family->vae == VAE_QWEN_IMAGE || family->vae == VAE_QWEN_IMAGE_21;
    json_int_t channels = 0;
    double scale = 1, shift = 0;
    json_unpack(model, "{s:{s:I, s?F, s?F}}", "vae", has_channel_norms ? "z_dim" : "latent_channels",
                &channels, "scaling_factor", &scale, "shift_factor", &shift);
    return channels == vae.channels &&
           (vae.scale == 0 ? has_channel_norms == vae.has_channel_norms
                           : (float)scale == (float)vae.scale && (float)shift == (float)vae.shift);
}

char *vae_other_families(const Family *own, VaeTraits vae) {
    char *titles = NULL;
    if (publishes(own, vae))
        return NULL;
    for (const Family *const *family = families; *family; family++)
        if (publishes(*family, vae))
            string_join(&titles, " or ", (*family)->title);
    return titles;
}

bool vae_check_family(const Family *own, VaeTraits vae, const char *name, Error *error) {
    AUTO_FREE char *owners = vae_other_families(own, vae);
    return !owners || fail(error, "%s is the VAE of %s, and the model is %s; give --vae the model's own",
                           name, owners, own->title);
}
