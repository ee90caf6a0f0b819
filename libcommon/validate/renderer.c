#include "validate/renderer.h"

#include "adapters/files/load.h"
#include "base/memory.h"
#include "image/image.h"

#include <math.h>

static int64_t rank_of(const void *ranks, const char *module) {
    return json_integer_value(json_object_get(ranks, module));
}

// An adapter that does not open fails when it is chosen.
static void collect_ranks(Renderer *r, const char *path, bool *is_dora) {
    AdapterFile file;
    Error later;
    bool ok = adapter_file_open(path, &file, &later);
    *is_dora = *is_dora || file.is_dora;
    for (int i = 0; ok && i < file.layer_count; i++)
        if (file.layers[i].rank > rank_of(r->ranks, file.layers[i].module))
            json_object_set_new(r->ranks, file.layers[i].module, json_integer(file.layers[i].rank));
    adapter_file_close(&file);
}

static bool read_vae_config(Renderer *r, ModelSource *source, const TransformerConfig *config, Error *error) {
    const JsonFile *file;
    if (!model_source_config(source, "vae", &file, error) || !vae_config_read(file, &r->vae, error))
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

static int64_t text_count(const Renderer *r) {
    return text_elements(&r->setup->config, TEXT_SEQUENCE, r->setup->recipe.sampler.text_tokens);
}

void renderer_needs_add(RendererNeeds *needs, const Target *subject) {
    needs->loads_tuned_models = needs->loads_tuned_models || subject->model;
    if (subject->adapter)
        APPEND(needs->adapters.items, needs->adapters.count, subject->adapter);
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

static void add_canvas(Renderer *r, SamplerSettings settings) {
    const TransformerConfig *config = &r->setup->config;
    Canvas *c = &r->canvases[r->canvas_count++];
    c->latent_count = image_tokens(settings.width_px, settings.height_px) * config->token_width;
    c->pixel_count = VAE_IMAGE_CHANNELS * settings.width_px * settings.height_px;
    c->sampler = sampler_create(r->runtime, config, r->lora, settings);
    c->decoder = runtime_graph(r->runtime, "vae");
    graph_set_always_stream(c->decoder);
    vae_build_decoder(c->decoder, &r->vae, settings.height_px, settings.width_px);
    if (c->pixel_count > r->pixel_count) {
        r->canvas = c;
        r->latent_count = c->latent_count;
        r->pixel_count = c->pixel_count;
    }
}

static bool plan(const Renderer *r, Error *error) {
    int64_t floats = 4 * (r->latent_count + r->pixel_count + text_count(r) + adapter_largest_part(r->lora));
    RuntimeNeeds needs = {.host_bytes = floats * (int64_t)sizeof(float) + loss_meter_host_bytes(&r->meter),
                          .remedy = r->canvas ? "use a smaller --validation-resolution" : NULL};
    for (int i = 0; i < r->canvas_count; i++)
        needs.host_bytes += sampler_host_bytes(&r->canvases[i].sampler);
    return runtime_plan(r->runtime, &needs, error);
}

bool renderer_open(Renderer *r, const Setup *setup, const RendererNeeds *needs, Error *error) {
    const RuntimeOptions *options = &setup->recipe.options->runtime;
    *r = (Renderer){setup, .ranks = json_object()};
    AdapterSettings adapter = {.scale = 1, .rank_of = rank_of, .context = r->ranks};
    for (int64_t i = 0; i < needs->adapters.count; i++)
        collect_ranks(r, needs->adapters.items[i], &adapter.is_dora);
    if ((needs->shape_count && !read_vae_config(r, setup->source, &setup->config, error)) ||
        !runtime_open(options, &r->runtime, error))
        return false;
    // The weights of a fine-tune take the place of the base's, and must not be rounded as an fp8 base is.
    runtime_set_base(r->runtime, "transformer", setup->recipe.options->base_precision,
                     needs->loads_tuned_models ? NULL
                                               : model_source_tensors_if_any(setup->source, "transformer"));
    // Each adapter's own scale goes into its B.
    r->lora = adapter_create(adapter);
    r->canvases = NEW(Canvas, needs->shape_count);
    for (int i = 0; i < needs->shape_count; i++)
        add_canvas(r, needs->shapes[i]);
    r->meter =
        (LossMeter){r->runtime, &setup->config, r->lora, .text_tokens = setup->recipe.sampler.text_tokens};
    for (int64_t i = 0; i < needs->held_out_count; i++)
        if (!loss_meter_prepare(&r->meter, needs->held_out[i], error))
            return false;
    adapter_finish(r->lora, r->runtime);
    r->has_base_weights = true;
    return (options->plan || (bind(r, setup->source, "transformer", error) &&
                              (!needs->shape_count || bind(r, setup->source, "vae", error)))) &&
           plan(r, error);
}

void renderer_close(Renderer *r) {
    for (int i = 0; i < r->canvas_count; i++)
        sampler_release(&r->canvases[i].sampler);
    free(r->canvases);
    loss_meter_release(&r->meter);
    runtime_close(r->runtime);
    model_source_close(r->tuned);
    adapter_file_close(&r->adapter);
    adapter_destroy(r->lora);
    json_decref(r->ranks);
    free(r->noise);
    free(r->latent);
    free(r->pixels);
    *r = (Renderer){0};
}

const Graph *renderer_main_graph(const Renderer *r) {
    return r->canvas ? r->canvas->sampler.predictor.graph : r->meter.predictors[0].graph;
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
    adapter_file_close(&r->adapter);
    return (!adapter ||
            (adapter_file_open(adapter, &r->adapter, error) &&
             adapter_file_check(&r->adapter, r->lora,
                                "give --model the model that this adapter was trained on", error))) &&
           use_weights(r, model, error);
}

bool renderer_start(Renderer *r, Error *error) {
    if (r->started)
        return true;
    r->started = true;
    r->noise = NEW(float, r->latent_count);
    r->latent = NEW(float, r->latent_count);
    r->pixels = NEW(float, r->pixel_count);
    runtime_describe(r->runtime, renderer_main_graph(r));
    return runtime_start(r->runtime, error);
}

bool renderer_load_adapter(Renderer *r, double scale, Error *error) {
    return adapter_load(r->lora, r->runtime, &(AdapterSource){&r->adapter, .strength = scale}, error);
}

// The decoder's images have their channels last.
static bool decode(Renderer *r, Error *error) {
    int64_t channels = r->vae.latent_channels, positions = r->canvas->latent_count / channels;
    float *buffer = NEW(float, max_i64(r->canvas->latent_count, r->canvas->pixel_count));
    for (int64_t i = 0; i < r->canvas->latent_count; i++)
        buffer[i % positions * channels + i / positions] =
            r->latent[i] / (float)r->vae.scaling_factor + (float)r->vae.shift_factor;
    bool ok = runtime_write(r->runtime, r->canvas->decoder, "latents", buffer, DTYPE_F32, error) &&
              runtime_run(r->runtime, r->canvas->decoder, error) &&
              runtime_read(r->runtime, r->canvas->decoder, "pixels", buffer, DTYPE_F32, error);
    positions = r->canvas->pixel_count / VAE_IMAGE_CHANNELS;
    for (int64_t i = 0; ok && i < r->canvas->pixel_count; i++) {
        ok = isfinite(buffer[i]) ||
             fail(error, "the picture is not finite; lower --lora-scale, or check the model's files");
        r->pixels[i % VAE_IMAGE_CHANNELS * positions + i / VAE_IMAGE_CHANNELS] =
            fminf(fmaxf(buffer[i], -1), 1);
    }
    free(buffer);
    return ok;
}

bool renderer_draw(Renderer *r, const Picture *picture, PassHook hook, void *context, Error *error) {
    const TransformerConfig *config = &r->setup->config;
    const char *prompts[] = {picture->prompt, picture->negative_prompt};
    r->canvas = r->canvases;
    while (!sampler_shapes_match(&r->canvas->sampler.settings, &picture->sampler))
        r->canvas++;
    r->canvas->sampler.settings = picture->sampler;
    Random random = random_stream((uint64_t)picture->seed, RANDOM_VALIDATION_NOISE, 0);
    random_fill_normal(&random, r->noise, r->canvas->latent_count);
    memcpy(r->latent, r->noise, (size_t)r->canvas->latent_count * sizeof(float));
    EncodedPrompt encoded[2] = {0};
    bool ok = true;
    for (int i = 0; ok && i < COUNT_OF(prompts) && prompts[i]; i++) {
        encoded[i].sequences =
            text_batch_create(config, TEXT_SEQUENCE, picture->sampler.text_tokens, DTYPE_F32, 1);
        encoded[i].vectors = text_batch_create(config, TEXT_VECTOR, 1, DTYPE_F32, 1);
        ok = text_batch_read(&encoded[i].sequences, r->setup->cache, prompts[i], error) &&
             text_batch_read(&encoded[i].vectors, r->setup->cache, prompts[i], error);
    }
    ok = ok && sampler_run(&r->canvas->sampler, encoded, r->latent, hook, context, error) && decode(r, error);
    for (int i = 0; i < COUNT_OF(encoded); i++) {
        text_batch_release(&encoded[i].sequences);
        text_batch_release(&encoded[i].vectors);
    }
    return ok;
}

bool renderer_write_png(const Renderer *r, const char *path, Error *error) {
    Image image =
        image_new((int)r->canvas->sampler.settings.width_px, (int)r->canvas->sampler.settings.height_px);
    int64_t positions = r->canvas->pixel_count / VAE_IMAGE_CHANNELS;
    for (int64_t i = 0; i < r->canvas->pixel_count; i++)
        image.pixels[i % positions * VAE_IMAGE_CHANNELS + i / positions] =
            (uint8_t)lrintf((r->pixels[i] / 2 + 0.5f) * 255);
    bool ok = image_write_png(&image, path, error);
    image_free(&image);
    return ok;
}

bool renderer_write_dump(const Renderer *r, const char *path, Error *error) {
    int64_t width = r->canvas->sampler.settings.width_px, height = r->canvas->sampler.settings.height_px;
    int64_t latent_shape[] = {1, r->vae.latent_channels, height / LATENT_PX, width / LATENT_PX};
    TensorWriter *writer = tensor_writer_new(path);
    tensor_writer_allow_non_finite(writer);
    tensor_writer_declare(writer, "noise", DTYPE_F32, 4, latent_shape);
    tensor_writer_declare(writer, "latents", DTYPE_F32, 4, latent_shape);
    tensor_writer_declare(writer, "pixels", DTYPE_F32, 4, (int64_t[]){1, VAE_IMAGE_CHANNELS, height, width});
    bool ok = tensor_writer_append(writer, r->noise, DTYPE_F32, r->canvas->latent_count, error) &&
              tensor_writer_append(writer, r->latent, DTYPE_F32, r->canvas->latent_count, error) &&
              tensor_writer_append(writer, r->pixels, DTYPE_F32, r->canvas->pixel_count, error) &&
              tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    return ok;
}
