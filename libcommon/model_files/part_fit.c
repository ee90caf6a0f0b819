// Whether a VAE or an encoder that was given separately is one that the model can use.
#include "base/memory.h"
#include "model_files/components.h"
#include "model_files/identify.h"
#include "models/builtin.h"
#include "models/inferred_config.h"

static int64_t published_size(const Family *family, const char *component, const char *key) {
    json_auto_t *model = builtin_model_by_name(family->variants->name);
    return json_get_int(json_object_get(model, component), key);
}

// A count of channels that no family has is compared with the transformer's, when the VAE is used.
static bool check_vae(const ModelSource *source, const Component *vae, const TensorFiles *files,
                      Error *error) {
    int64_t channels = shape_of(files, 1, "decoder.conv_in.weight");
    int64_t needed = published_size(source->family, vae->name, "latent_channels");
    AUTO_FREE char *owners = NULL;
    for (int i = 0; channels != needed && families[i]; i++)
        if (channels == published_size(families[i], vae->name, "latent_channels"))
            string_join(&owners, " or ", families[i]->title);
    return !owners ||
           fail(error, "%s %s is the VAE of %s, with %lld latent channels, and %s has %lld; give its own VAE",
                vae->location->flag, vae->location->name, owners, (long long)channels, source->family->title,
                (long long)needed);
}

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

static bool check_language_model(ModelSource *source, const Component *encoder, const TensorFiles *files,
                                 Error *error) {
    int64_t width = shape_of(files, 1, "embed_tokens.weight"), states = 0;
    const JsonFile *transformer;
    Error absent;
    if (!width || !model_source_config(source, "transformer", &transformer, &absent))
        return true;
    while (family_encoder(source->family, encoder->part)->kept_states[states])
        states++;
    int64_t needed = json_get_int(transformer->root, source->family->text->width_key) / max_i64(states, 1);
    if (!needed || width == needed)
        return true;
    AUTO_FREE char *users = users_of_width(width);
    return fail(error, "%s %s is %lld wide%s%s, and --model %s takes a %s that is %lld wide; give its own",
                encoder->location->flag, encoder->location->name, (long long)width, users ? ", as for " : "",
                users ? users : "", model_source_name(source), model_parts[encoder->part].title,
                (long long)needed);
}

bool component_check_fit(ModelSource *source, const Component *component, const TensorFiles *files,
                         Error *error) {
    return check_part_tensors(component->location, files, source->family, component->part, error) &&
           (component->part != PART_VAE || check_vae(source, component, files, error)) &&
           (component->part != PART_LANGUAGE_MODEL || check_language_model(source, component, files, error));
}
