#include "validate/renderer.h"

#include "adapters/files/load.h"
#include "base/memory.h"

static int64_t rank_of(const void *ranks, const char *module) {
    return json_get_int(ranks, module);
}

// An adapter that does not open fails when it is chosen.
static void collect_ranks(Renderer *r, const char *path, const AdapterKind **kind) {
    AdapterFile file;
    Error later;
    bool ok = adapter_file_open(path, &file, &later);
    *kind = adapter_kind_covering(*kind, file.kind);
    for (int i = 0; ok && i < file.layer_count; i++)
        if (file.layers[i].rank > rank_of(r->ranks, file.layers[i].module))
            json_object_set_new(r->ranks, file.layers[i].module, json_integer(file.layers[i].rank));
    adapter_file_close(&file);
}

static bool read_vae_config(Renderer *r, ModelSource *source, const TransformerConfig *config, Error *error) {
    const JsonFile *file;
    if (!model_source_config(source, "vae", &file, error) ||
        !vae_builders[config->family->vae].read_config(file, &r->vae, error))
        return false;
    return (r->vae.latent_channels == config->latent_channels && vae_reduction(&r->vae) == LATENT_PX) ||
           fail(error,
                "%s has %lld channels at 1/%lld size, but the transformer takes %lld at 1/%d; give --vae the "
                "model's own",
                file->path, (long long)r->vae.latent_channels, (long long)vae_reduction(&r->vae),
                (long long)config->latent_channels, LATENT_PX);
}

static bool bind(Renderer *r, ModelSource *source, const char *component, Error *error) {
    const TensorFiles *files;
    return model_source_tensors(source, component, &files, error) &&
           runtime_bind(r->runtime, component, files, error);
}

void renderer_needs_add(RendererNeeds *needs, const Target *target) {
    needs->loads_tuned_models = needs->loads_tuned_models || target->model;
    if (target->adapter)
        APPEND(needs->adapters.items, needs->adapters.count, target->adapter);
}

void renderer_needs_picture(RendererNeeds *needs, const SamplerSettings *settings) {
    for (int i = 0; i < needs->shape_count; i++)
        if (sampler_shapes_match(&needs->shapes[i], settings))
            return;
    APPEND(needs->shapes, needs->shape_count, *settings);
}

void renderer_needs_release(RendererNeeds *needs) {
    free(needs->shapes);
    free(needs->adapters.items);
    free(needs->held_out);
}

static bool plan(const Renderer *r, Error *error) {
    // Each of these is held in up to four copies.
    int64_t floats = text_elements(&r->setup->config, TEXT_SEQUENCE, r->meter.text_tokens) +
                     adapter_largest_part(r->adapter) +
                     (r->largest ? r->largest->latent_count + r->largest->pixel_count : 0);
    RuntimeNeeds needs = {.host_bytes =
                              4 * floats * (int64_t)sizeof(float) + loss_meter_host_bytes(&r->meter),
                          .remedy = r->largest ? "use a smaller --validation-resolution" : NULL};
    for (int i = 0; i < r->generator_count; i++)
        needs.host_bytes += sampler_host_bytes(&r->generators[i].sampler);
    return runtime_plan(r->runtime, &needs, error);
}

bool renderer_open(Renderer *r, const Setup *setup, const RendererNeeds *needs, Error *error) {
    const RuntimeOptions *options = &setup->recipe.options->runtime;
    *r = (Renderer){setup, .ranks = json_object()};
    AdapterSettings adapter = {.scale = 1, .kind = &lora_kind, .rank_of = rank_of, .context = r->ranks};
    for (int64_t i = 0; i < needs->adapters.count; i++)
        collect_ranks(r, needs->adapters.items[i], &adapter.kind);
    if ((needs->shape_count && !read_vae_config(r, setup->source, &setup->config, error)) ||
        !runtime_open(options, &r->runtime, error))
        return false;
    // The weights of a fine-tune take the place of the base's, and must not be rounded as an fp8 base is.
    runtime_set_base(r->runtime, "transformer", setup->recipe.options->base_precision,
                     needs->loads_tuned_models ? NULL
                                               : model_source_tensors_if_any(setup->source, "transformer"));
    // Each adapter's own scale goes into its B.
    r->adapter = adapter_create(adapter);
    r->generators = NEW(Generator, needs->shape_count);
    r->generator_count = needs->shape_count;
    for (int i = 0; i < needs->shape_count; i++) {
        r->generators[i] =
            generator_create(r->runtime, &setup->config, &r->vae, r->adapter, needs->shapes[i]);
        if (!r->largest || r->generators[i].pixel_count > r->largest->pixel_count)
            r->largest = &r->generators[i];
    }
    r->meter =
        (LossMeter){r->runtime, &setup->config, r->adapter, .text_tokens = setup->recipe.sampler.text_tokens};
    for (int64_t i = 0; i < needs->held_out_count; i++)
        if (!loss_meter_prepare(&r->meter, needs->held_out[i], error))
            return false;
    adapter_finish(r->adapter, r->runtime);
    r->has_base_weights = true;
    return (options->plan || (bind(r, setup->source, "transformer", error) &&
                              (!needs->shape_count || bind(r, setup->source, "vae", error)))) &&
           plan(r, error);
}

void renderer_close(Renderer *r) {
    for (int i = 0; i < r->generator_count; i++)
        sampler_release(&r->generators[i].sampler);
    free(r->generators);
    loss_meter_release(&r->meter);
    runtime_close(r->runtime);
    model_source_close(r->tuned);
    adapter_file_close(&r->file);
    adapter_destroy(r->adapter);
    json_decref(r->ranks);
    *r = (Renderer){0};
}

const Graph *renderer_main_graph(const Renderer *r) {
    return r->largest ? r->largest->sampler.predictor.graph : r->meter.predictors[0].graph;
}

static bool use_weights(Renderer *r, const char *model, Error *error) {
    if (!model && r->has_base_weights)
        return true;
    model_source_close(r->tuned);
    r->tuned = NULL;
    bool ok = (!model || model_source_open(&(ModelOptions){.model = model}, &r->tuned, error)) &&
              bind(r, model ? r->tuned : r->setup->source, "transformer", error);
    r->has_base_weights = ok && !model;
    return ok;
}

bool renderer_choose(Renderer *r, const char *model, const char *adapter, Error *error) {
    adapter_file_close(&r->file);
    return (!adapter ||
            (adapter_file_open(adapter, &r->file, error) &&
             adapter_file_check(&r->file, r->adapter,
                                "give --model the model that this adapter was trained on", error))) &&
           use_weights(r, model, error);
}

bool renderer_start(Renderer *r, Error *error) {
    if (r->started)
        return true;
    r->started = true;
    runtime_describe(r->runtime, renderer_main_graph(r));
    return runtime_start(r->runtime, error);
}

bool renderer_load_adapter(Renderer *r, double scale, Error *error) {
    return adapter_load(r->adapter, r->runtime, &(AdapterSource){&r->file, .strength = scale}, error);
}

bool renderer_draw(Renderer *r, const Picture *picture, PassHook hook, void *context,
                   GeneratedPicture *result, Error *error) {
    const TransformerConfig *config = &r->setup->config;
    Generator *generator = r->generators;
    while (!sampler_shapes_match(&generator->sampler.settings, &picture->sampler))
        generator++;
    generator->sampler.settings = picture->sampler;
    const char *prompts[] = {picture->prompt, picture->negative_prompt};
    EncodedPrompt encoded[COUNT_OF(prompts)] = {0};
    *result = (GeneratedPicture){0};
    bool ok = true;
    for (int i = 0; ok && i < COUNT_OF(prompts) && prompts[i]; i++) {
        encoded[i].sequences =
            text_batch_create(config, TEXT_SEQUENCE, picture->sampler.text_tokens, DTYPE_F32, 1);
        encoded[i].vectors = text_batch_create(config, TEXT_VECTOR, 1, DTYPE_F32, 1);
        ok = text_batch_read(&encoded[i].sequences, r->setup->cache, prompts[i], error) &&
             text_batch_read(&encoded[i].vectors, r->setup->cache, prompts[i], error);
    }
    ok = ok && generator_run(generator, encoded, picture->seed, hook, context, result, error);
    for (int i = 0; i < COUNT_OF(encoded); i++) {
        text_batch_release(&encoded[i].sequences);
        text_batch_release(&encoded[i].vectors);
    }
    return ok;
}
