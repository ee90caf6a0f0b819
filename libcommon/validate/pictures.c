#include "validate/pictures.h"

#include "base/files.h"
#include "base/memory.h"
#include "cache-format/keys.h"
#include "dataset/prompts.h"

#include <ctype.h>
#include <math.h>

enum { SLUG_LENGTH = 48 };

// The prompt's first ASCII words, each followed by a hyphen.
static void make_slug(const char *prompt, char slug[SLUG_LENGTH + 2]) {
    int length = 0;
    for (const unsigned char *c = (const unsigned char *)prompt; *c && length < SLUG_LENGTH; c++) {
        if (*c < 128 && isalnum(*c))
            slug[length++] = (char)tolower(*c);
        else if (length && slug[length - 1] != '-')
            slug[length++] = '-';
    }
    if (length && slug[length - 1] != '-')
        slug[length++] = '-';
    slug[length] = '\0';
}

static int64_t own_integer(const json_t *prompt, const char *key, int64_t usual) {
    const json_t *own = json_object_get(prompt, key);
    return json_is_integer(own) ? json_integer_value(own) : usual;
}

static double own_real(const json_t *prompt, const char *key, double usual) {
    const json_t *own = json_object_get(prompt, key);
    return json_is_number(own) ? json_number_value(own) : usual;
}

// Rounded down to whole tokens, as kohya does.
static int64_t own_side(const json_t *prompt, const char *key, int64_t usual) {
    return min_i64(max_i64(own_integer(prompt, key, usual) / TOKEN_PX, 1) * TOKEN_PX, MAX_PICTURE_SIDE_PX);
}

SamplerSettings recipe_sampler(const PictureRecipe *recipe, const json_t *prompt) {
    SamplerSettings s = recipe->sampler;
    s.width_px = own_side(prompt, PROMPT_WIDTH, s.width_px);
    s.height_px = own_side(prompt, PROMPT_HEIGHT, s.height_px);
    s.steps = min_i64(max_i64(own_integer(prompt, PROMPT_STEPS, s.steps), 1), MAX_SAMPLING_STEPS);
    s.guidance = recipe->config->has_guidance ? own_real(prompt, PROMPT_GUIDANCE, s.guidance) : 0;
    s.cfg_scale = fmax(own_real(prompt, PROMPT_CFG_SCALE, s.cfg_scale), 1);
    return s;
}

bool recipe_needs_trigger(const PictureRecipe *recipe) {
    const char *negative = recipe->options->negative_prompt;
    bool needs = negative && strstr(negative, TRIGGER_MARK);
    for (size_t i = 0; !needs && i < json_array_size(recipe->prompts); i++)
        needs = prompt_has_trigger(json_array_get(recipe->prompts, i));
    return needs;
}

// Empty for the defaults. What a card makes of `auto` is no setting, so results stay when the card changes.
static char *precision_suffix(const ValidateOptions *o) {
    const char *asked = o->runtime.mixed_precision;
    return string_format("%s%s",
                         !strcmp(asked, "no")     ? ", fp32"
                         : !strcmp(asked, "fp16") ? ", fp16"
                                                  : "",
                         base_precision_remark(o->base_precision));
}

Hash recipe_model_identity(const PictureRecipe *recipe) {
    AUTO_FREE char *rounding = precision_suffix(recipe->options);
    AUTO_FREE char *text = string_format("%s%s", hash_hex(recipe->model).text, rounding);
    return rounding[0] ? hash_bytes(text, (int64_t)strlen(text)) : recipe->model;
}

// The scheduler and the variant count through the noise levels that they give.
static HashText picture_hash(const PictureRecipe *recipe, const Picture *picture, Hash weights,
                             double scale) {
    const SamplerSettings *s = &picture->sampler;
    Hash negative = {0};
    if (picture->negative_prompt)
        negative = cache_text_key(recipe->cache, picture->negative_prompt);
    Hash parts[] = {recipe_model_identity(recipe),
                    recipe->model_content,
                    recipe->vae_content,
                    weights,
                    cache_text_key(recipe->cache, picture->prompt),
                    negative};
    int64_t integers[] = {s->width_px, s->height_px, picture->seed};
    double reals[] = {s->guidance, s->cfg_scale, scale};
    float sigmas[MAX_SAMPLING_STEPS + 1];
    sigma_schedule_fill(&s->schedule, image_tokens(s->width_px, s->height_px), s->steps, sigmas);
    Hasher *hasher = hasher_new();
    hasher_add(hasher, parts, sizeof parts);
    hasher_add(hasher, integers, sizeof integers);
    hasher_add(hasher, reals, sizeof reals);
    hasher_add(hasher, sigmas, s->steps * (int64_t)sizeof(float));
    return hash_hex(hasher_finish(hasher));
}

static char *picture_path(const PictureRecipe *recipe, const Picture *picture, const PictureTarget *of) {
    char slug[SLUG_LENGTH + 2];
    make_slug(picture->prompt, slug);
    AUTO_FREE char *scale = picture->scale == 1 ? NULL : string_format("scale%g-", picture->scale);
    return string_format("%s/%s%s%.10s.png", of->target->pictures, slug, scale ? scale : "",
                         picture_hash(recipe, picture, of->identity, picture->scale).text);
}

// Pictures of one recipe differ only in their adapter and its scale.
static json_t *describe(const PictureRecipe *recipe, const Picture *picture) {
    const SamplerSettings *s = &picture->sampler;
    bool has_guidance = recipe->config->has_guidance;
    AUTO_FREE char *precision = precision_suffix(recipe->options);
    AUTO_FREE char *settings = string_format(
        "%lld×%lld, %lld steps, guidance %g, seed %lld%s", (long long)s->width_px, (long long)s->height_px,
        (long long)s->steps, has_guidance ? s->guidance : s->cfg_scale, (long long)picture->seed, precision);
    if (has_guidance && picture->negative_prompt)
        string_append(&settings, ", classifier-free guidance %g", s->cfg_scale);
    if (picture->negative_prompt && picture->negative_prompt[0])
        string_append(&settings, ", negative prompt: %s", picture->negative_prompt);
    return json_pack("{s:s, s:o, s:o, s:f, s:I, s:I}", "recipe",
                     picture_hash(recipe, picture, (Hash){0}, 1).text, "prompt", json_text(picture->prompt),
                     "settings", json_text(settings), "scale", picture->scale, "width",
                     (json_int_t)s->width_px, "height", (json_int_t)s->height_px);
}

// All that the page says of a picture. The caller frees it.
static char *caption_of(const json_t *description) {
    json_auto_t *parts =
        json_pack("[O?, O?, O?]", json_object_get(description, "prompt"),
                  json_object_get(description, "settings"), json_object_get(description, "scale"));
    return json_to_text(parts, false);
}

// A picture of another VAE or model, which the page could not tell from a current one, leaves the page.
static void update_descriptions(json_t *described, json_t *current) {
    json_t *captions = json_object(), *description;
    const char *name;
    void *next;
    json_object_foreach(current, name, description) {
        AUTO_FREE char *caption = caption_of(description);
        json_object_set_new(captions, caption, json_true());
    }
    json_object_foreach_safe(described, next, name, description) {
        AUTO_FREE char *caption = caption_of(description);
        if (!json_object_get(current, name) && json_object_get(captions, caption))
            json_object_del(described, name);
    }
    json_object_update(described, current);
    json_decref(captions);
}

static void picture_release(Picture *picture) {
    free(picture->prompt);
    free(picture->negative_prompt);
    free(picture->path);
}

// Picture number `index` of one scale: the prompts in order, each with its successive seeds.
static bool make_picture(const PictureRecipe *recipe, const PictureTarget *of, int64_t index,
                         Picture *picture, Error *error) {
    const ValidateOptions *o = recipe->options;
    json_auto_t *prompt = json_copy(json_array_get(recipe->prompts, (size_t)(index / o->image_count)));
    picture->sampler = recipe_sampler(recipe, prompt);
    picture->seed =
        (int64_t)((uint64_t)own_integer(prompt, PROMPT_SEED, o->seed) + (uint64_t)(index % o->image_count));
    if (sampler_prompt_count(&picture->sampler) == 1)
        json_object_del(prompt, PROMPT_NEGATIVE);
    else if (!json_is_string(json_object_get(prompt, PROMPT_NEGATIVE)))
        json_object_set_new(prompt, PROMPT_NEGATIVE,
                            json_string_nocheck(o->negative_prompt ? o->negative_prompt : ""));
    picture->prompt = prompt_text(prompt, PROMPT_TEXT, of->trigger);
    picture->negative_prompt = prompt_text(prompt, PROMPT_NEGATIVE, of->trigger);
    picture->path = picture_path(recipe, picture, of);
    return prompt_check_trigger(prompt, of->trigger, error);
}

bool pictures_missing(const PictureRecipe *recipe, const PictureTarget *of, json_t *described,
                      PictureList *list, Error *error) {
    const ValidateOptions *o = recipe->options;
    int64_t each = recipe_prompt_count(recipe) * o->image_count;
    int64_t count = o->dump ? 1 : each * (of->target->adapter ? o->lora_scales.count : 1);
    json_auto_t *current = json_object();
    bool ok = true;
    *list = (PictureList){0};
    for (int64_t i = 0; ok && each && i < count; i++) {
        Picture picture = {.scale = of->target->adapter ? o->lora_scales.items[i / each] : 1};
        ok = make_picture(recipe, of, i % each, &picture, error);
        bool is_repeated = json_object_get(current, path_name(picture.path));
        json_object_set_new(current, path_name(picture.path), describe(recipe, &picture));
        if (!is_repeated && (o->dump || !path_exists(picture.path)))
            APPEND(list->items, list->count, picture);
        else
            picture_release(&picture);
    }
    if (ok)
        update_descriptions(described, current);
    return ok;
}

void pictures_release(PictureList *list) {
    for (int64_t i = 0; i < list->count; i++)
        picture_release(&list->items[i]);
    free(list->items);
    *list = (PictureList){0};
}
