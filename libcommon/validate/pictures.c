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

static char *picture_path(const PictureRecipe *recipe, const Picture *picture, Hash adapter) {
    const SamplerSettings *s = &recipe->sampler;
    char *identity = string_format(
        "%s %s %s %s %lldx%lld %lld %lld %.17g %.17g", hash_hex(recipe->model).text, hash_hex(adapter).text,
        hash_hex(cache_text_key(recipe->cache, picture->prompt)).text,
        recipe->negative_prompt ? hash_hex(cache_text_key(recipe->cache, recipe->negative_prompt)).text : "",
        (long long)s->width_px, (long long)s->height_px, (long long)s->steps,
        (long long)recipe->options->seed, s->guidance, picture->scale);
    char slug[SLUG_LENGTH + 2];
    make_slug(picture->prompt, slug);
    char *scale = picture->scale == 1 ? NULL : string_format("scale%g-", picture->scale);
    char *path = string_format("%s/%s%s%.10s.png", picture->subject->pictures, slug, scale ? scale : "",
                               hash_hex(hash_bytes(identity, (int64_t)strlen(identity))).text);
    free(scale);
    free(identity);
    return path;
}

static bool is_listed(const PictureList *list, const char *path) {
    for (int64_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].path, path) == 0)
            return true;
    return false;
}

static bool identify(const Subject *subject, Hash *identity, Error *error) {
    if (!subject->model)
        return !subject->adapter || hash_file(subject->adapter, identity, error);
    ModelSource *source = NULL;
    bool ok = model_source_open(&(ModelOptions){.model = subject->model}, &source, error) &&
              model_source_fingerprint(source, "transformer", identity, error);
    model_source_close(source);
    return ok;
}

bool pictures_add(PictureList *list, const PictureRecipe *recipe, const Subject *subject, Error *error) {
    const ValidateOptions *o = recipe->options;
    Hash adapter = {0};
    if (!identify(subject, &adapter, error))
        return false;
    int64_t scales = subject->adapter && !o->dump ? o->lora_scales.count : 1;
    for (int64_t s = 0; s < scales; s++) {
        for (int64_t p = 0; p < (o->dump ? 1 : recipe->prompts.count); p++) {
            Picture picture = {subject, recipe->prompts.items[p],
                               .scale = subject->adapter ? o->lora_scales.items[s] : 1};
            picture.path = picture_path(recipe, &picture, adapter);
            if (o->dump || !(path_exists(picture.path) || is_listed(list, picture.path)))
                APPEND(list->items, list->count, picture);
            else
                free(picture.path);
        }
    }
    return true;
}

void pictures_release(PictureList *list) {
    for (int64_t i = 0; i < list->count; i++)
        free(list->items[i].path);
    free(list->items);
    *list = (PictureList){0};
}
