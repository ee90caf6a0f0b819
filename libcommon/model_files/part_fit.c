// Whether a VAE or an encoder that was given separately is one that the model can use.
#include "base/memory.h"
#include "model_files/components.h"
#include "model_files/identify.h"
#include "models/builtin.h"
#include "models/inferred_config.h"
#include "models/vae/published.h"

// The variants of any family that take a language model of this width, for the caller to free; or NULL.
static char *users_of_width(int64_t width) {
    char *names = NULL;
    for (int i = 0; families[i]; i++) {
        const FamilyEncoder *encoder = family_encoder(families[i], PART_LANGUAGE_MODEL);
        for (const Variant *variant = families[i]->variants; encoder && variant->name; variant++) {
            json_auto_t *model = variant->same_layers_as ? NULL : builtin_model_by_name(variant->name);
            if (json_get_int(json_object_get(model, encoder->folder), "hidden_size") == width)
                string_join(&names, " and ", variant->name);
        }
    }
    return names;
}

static bool check_language_model(const ModelSource *source, const Component *encoder,
                                 const TensorFiles *files, Error *error) {
    int64_t width = shape_of(files, 1, "embed_tokens.weight"), states = 0;
    while (family_encoder(source->family, encoder->part)->kept_states[states])
        states++;
    int64_t needed = source->text_width / max_i64(states, 1);
    if (!width || !needed || width == needed)
        return true;
    AUTO_FREE char *users = users_of_width(width);
    return fail(error, "%s %s is %lld wide%s%s, and --model %s takes a %s that is %lld wide; give its own",
                encoder->location->flag, encoder->location->name, (long long)width, users ? ", as for " : "",
                users ? users : "", source->locations[PART_TRANSFORMER].name,
                model_parts[encoder->part].title, (long long)needed);
}

bool component_check_fit(const ModelSource *source, const Component *component, const TensorFiles *files,
                         Error *error) {
    VaeTraits vae = {.channels = shape_of(files, 1, "decoder.conv_in.weight")};
    return check_part_tensors(component->location, files, source->family, component->part, error) &&
           (component->part != PART_VAE ||
            vae_check_family(source->family, vae, component->location->name, error)) &&
           (component->part != PART_LANGUAGE_MODEL || check_language_model(source, component, files, error));
}
