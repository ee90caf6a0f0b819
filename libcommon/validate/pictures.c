#include "validate/pictures.h"

#include "base/files.h"
#include "base/memory.h"
#include "cache-format/keys.h"

#include <ctype.h>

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

Hash pictures_model_identity(const PictureRecipe *recipe) {
    const char *rounding = base_precision_remark(recipe->options->base_precision);
    char *text = string_format("%s%s", hash_hex(recipe->model).text, rounding);
    Hash identity = rounding[0] ? hash_bytes(text, (int64_t)strlen(text)) : recipe->model;
    free(text);
    return identity;
}

static HashText picture_hash(const PictureRecipe *recipe, const Picture *picture, Hash adapter,
                             double scale) {
    const SamplerSettings *s = &recipe->sampler;
    char *identity = string_format(
        "%s %s %s %s %lldx%lld %lld %lld %.17g %.17g", hash_hex(pictures_model_identity(recipe)).text,
        hash_hex(adapter).text, hash_hex(cache_text_key(recipe->cache, picture->prompt)).text,
        recipe->negative_prompt ? hash_hex(cache_text_key(recipe->cache, recipe->negative_prompt)).text : "",
        (long long)s->width_px, (long long)s->height_px, (long long)s->steps, (long long)picture->seed,
        s->guidance, scale);
    HashText hash = hash_hex(hash_bytes(identity, (int64_t)strlen(identity)));
    free(identity);
    return hash;
}

static char *picture_path(const PictureRecipe *recipe, const Picture *picture, const char *folder,
                          Hash adapter) {
    char slug[SLUG_LENGTH + 2];
    make_slug(picture->prompt, slug);
    char *scale = picture->scale == 1 ? NULL : string_format("scale%g-", picture->scale);
    char *path = string_format("%s/%s%s%.10s.png", folder, slug, scale ? scale : "",
                               picture_hash(recipe, picture, adapter, picture->scale).text);
    free(scale);
    return path;
}

// Pictures of one recipe differ only in their adapter and its scale.
static json_t *describe(const PictureRecipe *recipe, const Picture *picture) {
    const SamplerSettings *s = &recipe->sampler;
    char *settings =
        string_format("%lld×%lld, %lld steps, guidance %g, seed %lld", (long long)s->width_px,
                      (long long)s->height_px, (long long)s->steps, s->guidance, (long long)picture->seed);
    string_append(&settings, "%s", base_precision_remark(recipe->options->base_precision));
    if (recipe->negative_prompt && recipe->negative_prompt[0])
        string_append(&settings, ", negative prompt: %s", recipe->negative_prompt);
    json_t *description = json_pack(
        "{s:s, s:o, s:o, s:f, s:I, s:I}", "recipe", picture_hash(recipe, picture, (Hash){0}, 1).text,
        "prompt", json_text(picture->prompt), "settings", json_text(settings), "scale", picture->scale,
        "width", (json_int_t)s->width_px, "height", (json_int_t)s->height_px);
    free(settings);
    return description;
}

static bool is_listed(const PictureList *list, const char *path) {
    for (int64_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].path, path) == 0)
            return true;
    return false;
}

PictureList pictures_missing(const PictureRecipe *recipe, const Subject *subject, Hash identity,
                             json_t *described) {
    const ValidateOptions *o = recipe->options;
    PictureList list = {0};
    int64_t scales = subject->adapter && !o->dump ? o->lora_scales.count : 1;
    for (int64_t s = 0; s < scales; s++) {
        for (int64_t p = 0; p < (o->dump ? 1 : recipe->prompts.count * o->image_count); p++) {
            Picture picture = {recipe->prompts.items[p / o->image_count],
                               .seed = (int64_t)((uint64_t)o->seed + (uint64_t)(p % o->image_count)),
                               .scale = subject->adapter ? o->lora_scales.items[s] : 1};
            picture.path = picture_path(recipe, &picture, subject->pictures, identity);
            json_object_set_new(described, path_name(picture.path), describe(recipe, &picture));
            if (o->dump || !(path_exists(picture.path) || is_listed(&list, picture.path)))
                APPEND(list.items, list.count, picture);
            else
                free(picture.path);
        }
    }
    return list;
}

void pictures_release(PictureList *list) {
    for (int64_t i = 0; i < list->count; i++)
        free(list->items[i].path);
    free(list->items);
    *list = (PictureList){0};
}
