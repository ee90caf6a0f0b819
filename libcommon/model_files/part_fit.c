// Whether a VAE or an encoder that was given separately is one that the model can use.
#include "base/memory.h"
#include "model_files/components.h"
#include "model_files/identify.h"
#include "model_files/unsupported.h"
#include "models/builtin.h"
#include "models/inferred_config.h"
#include "models/vae/published.h"

// The variants of any family that take this kind of language model at this width, for the caller to free; or
// NULL.
static char *users_of_width(bool is_vl, int64_t width) {
    char *names = NULL;
    for (int i = 0; families[i]; i++) {
        const FamilyEncoder *encoder = family_encoder(families[i], PART_LANGUAGE_MODEL);
        for (const Variant *variant = families[i]->variants;
             encoder && encoder->is_vl == is_vl && variant->name; variant++) {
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
    const FamilyEncoder *row = family_encoder(source->family, encoder->part);
    while (row->kept_states[states])
        states++;
    int64_t needed = source->text_width / max_i64(states, 1);
    if (!width || !needed || width == needed)
        return true;
    AUTO_FREE char *users = users_of_width(row->is_vl, width);
    return fail(error, "%s %s is %lld wide%s%s, and --model %s takes a %s that is %lld wide; give its own",
                encoder->location->flag, encoder->location->name, (long long)width, users ? ", as for " : "",
                users ? users : "", source->locations[PART_TRANSFORMER].name, family_encoder_title(row),
                (long long)needed);
}

// The two have the same shapes, so only the vision tower or the names beside it tell them apart.
bool component_check_vision(const ModelSource *source, const Component *component, const TensorFiles *files,
                            Error *error) {
    const ModelLocation *location = component->location;
    const FamilyEncoder *row = family_encoder(source->family, component->part);
    AUTO_FREE char *other = unsupported_by_tensors(UNSUPPORTED_PARTS, files);
    if (other && tensor_files_mention(files, "visual."))
        return fail(error, "%s %s is %s, which is not supported; give %s's own %s", location->flag,
                    location->name, other, source->family->title, family_encoder_title(row));
    if (other || !tensor_files_mention(files, "self_attn.q_norm."))
        return true; // component_check_fit names it
    bool is_vl = tensor_files_mention(files, "visual.") || tensor_files_mention(files, "language_model.");
    if (is_vl && !row->is_vl)
        return fail(error, "%s %s is Qwen3-VL, which %s does not use; give its own Qwen3", location->flag,
                    location->name, source->family->title);
    // A folder's config may say that it is Qwen3-VL's text half alone.
    return is_vl || !row->is_vl || !location->is_file ||
           fail(error,
                "%s %s has no vision tower, so it is Qwen3, which %s does not use; give its own Qwen3-VL",
                location->flag, location->name, source->family->title);
}

bool component_check_fit(const ModelSource *source, const Component *component, const TensorFiles *files,
                         Error *error) {
    VaeTraits vae = {.channels = shape_of(files, 1, "decoder.conv_in.weight"),
                     .has_channel_norms = tensor_files_mention(files, ".gamma")};
    return check_part_tensors(component->location, files, source->family, component->part, error) &&
           (component->part != PART_VAE ||
            vae_check_family(source->family, vae, component->location->name, error)) &&
           (component->part != PART_LANGUAGE_MODEL || check_language_model(source, component, files, error));
}
