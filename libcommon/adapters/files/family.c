#include "adapters/files/family.h"

#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/memory.h"

#include <ctype.h>
#include <math.h>

enum { WIDEST_SMALL_MODEL = 1024 };

static const char *const stating_keys[] = {METADATA_ARCHITECTURE, "ss_base_model_version"};

static void read_as(const Family *family, StoredLayers *layers) {
    for (int i = 0; i < layers->count; i++)
        stored_layer_read_as(family, &layers->items[i]);
}

// The model's width, as one layer shows it: its input, unless that is a branch's inner width or comes
// from outside the model.
static int64_t model_width(const StoredLayer *layer) {
    LayerSides sides = stored_layer_sides(layer);
    LayerRole role = layer->names.role;
    return role == LAYER_OTHER_WIDTH  ? 0
           : layer->names.is_in_block ? (layer->names.sizes[0].inputs == 1 ? sides.inputs : sides.outputs)
           : role == LAYER_OUTPUT || role == LAYER_MODULATION ? sides.inputs
                                                              : sides.outputs;
}

static int64_t widest(const StoredLayers *layers) {
    int64_t width = 0;
    for (int i = 0; i < layers->count; i++)
        width = max_i64(width, model_width(&layers->items[i]));
    return width;
}

static bool has_width(const StoredLayer *layer, int64_t width) {
    const LayerNames *names = &layer->names;
    if (!names->is_in_block || names->role != LAYER_PLAIN)
        return names->role == LAYER_OTHER_WIDTH || model_width(layer) == width;
    LayerSides sides = stored_layer_sides(layer);
    return sides.outputs == fused_first_row(names, names->part_count, width) &&
           sides.inputs == llround(names->sizes[0].inputs * (double)width);
}

static NameList misfits_in(const PublishedSize *size, const StoredLayers *layers) {
    NameList misfits = {0};
    for (const StoredLayer *layer = layers->items; layer < layers->items + layers->count; layer++) {
        const LayerNames *names = &layer->names;
        if (!has_width(layer, size->width) ||
            (names->is_in_block && names->block >= size->blocks[names->group]) ||
            (names->role == LAYER_TEXT_INPUT && stored_layer_sides(layer).inputs != size->text_inputs) ||
            (names->role == LAYER_OUTPUT && stored_layer_sides(layer).outputs != size->outputs))
            name_list_add(&misfits, layer->tensors[LORA_A]->name);
    }
    return misfits;
}

// The value in lower case, with only its letters and digits: "Flux.2-klein" gives "flux2klein".
static char *stated_name(const AdapterFile *file, const char *key) {
    const char *stated = tensor_files_metadata(file->tensors, key);
    char *name = string_copy(stated ? stated : ""), *end = name;
    for (const char *at = name; *at; at++)
        if (isalnum((unsigned char)*at))
            *end++ = (char)tolower((unsigned char)*at);
    *end = '\0';
    return name;
}

// The kinds of evidence. Each is given the layers as that family reads them.
typedef bool (*Evidence)(const Family *family, const AdapterFile *file, const StoredLayers *layers);

static bool has_proportions(const Family *family, const AdapterFile *file, const StoredLayers *layers) {
    (void)family, (void)file;
    for (const StoredLayer *layer = layers->items; layer < layers->items + layers->count; layer++)
        if (!has_width(layer, model_width(layer)))
            return false;
    return true;
}

static bool has_published_size(const Family *family, const AdapterFile *file, const StoredLayers *layers) {
    (void)file;
    const PublishedSize *size = family->naming->published;
    while (size->width && misfits_in(size, layers).count)
        size++;
    return size->width && widest(layers) > WIDEST_SMALL_MODEL;
}

static bool is_stated(const Family *family, const AdapterFile *file, const StoredLayers *layers) {
    (void)layers;
    for (int i = 0; i < COUNT_OF(stating_keys); i++) {
        AUTO_FREE char *name = stated_name(file, stating_keys[i]);
        if (strstr(name, family->naming->architecture_keyword))
            return true;
    }
    return false;
}

static int count_layers(const StoredLayers *layers, const char *ending) {
    int count = 0;
    for (int i = 0; ending && i < layers->count; i++)
        count += path_has_suffix(layers->items[i].names.parts[0], ending);
    return count;
}

static bool has_last_block(const Family *family, const AdapterFile *file, const StoredLayers *layers) {
    (void)file;
    int fewer = count_layers(layers, family->naming->last_block_lacks);
    return fewer && count_layers(layers, family->naming->last_block_has) == fewer + 1;
}

static FamilySet narrow(FamilySet set, Evidence fits, const AdapterFile *file, StoredLayers *layers) {
    FamilySet kept = 0;
    for (int i = 0; families[i]; i++) {
        if (!family_set_has(set, i))
            continue;
        read_as(families[i], layers);
        kept |= (FamilySet)fits(families[i], file, layers) << i;
    }
    return kept ? kept : set;
}

// "FLUX.1 or SD3". The caller frees it.
static char *titles_of(FamilySet set) {
    char *titles = NULL;
    for (int i = 0; families[i]; i++)
        if (family_set_has(set, i))
            string_join(&titles, " or ", families[i]->title);
    return titles;
}

// Only these names are believed: some trainers label every adapter with their default, Stable Diffusion 1. A
// family's keyword is accepted if the keys can be that family's, which is in `set` then.
static bool check_stated_family(const AdapterFile *file, const StoredLayers *layers, FamilySet set,
                                Error *error) {
    static const char *const others[] = {"flux3", "qwen", "krea2", "hunyuan", "hidream"};
    for (int i = 0; i < COUNT_OF(stating_keys); i++) {
        AUTO_FREE char *name = stated_name(file, stating_keys[i]);
        bool is_other = false;
        for (int j = 0; j < COUNT_OF(others); j++)
            is_other = is_other || string_starts_with(name, others[j]);
        for (int j = 0; families[j]; j++)
            is_other = is_other && !(family_set_has(set, j) &&
                                     string_starts_with(name, families[j]->naming->architecture_keyword));
        if (is_other)
            return fail(
                error, "%s: its layers (%s, ...) are for %.80s, as its %s says; give an adapter for %s",
                tensor_files_label(file->tensors), layers->items[0].tensors[LORA_A]->name,
                tensor_files_metadata(file->tensors, stating_keys[i]), stating_keys[i], family_titles());
    }
    return true;
}

static bool find_by_keys(const AdapterFile *file, const StoredLayers *layers, FamilySet *set, Error *error) {
    *set = layers->items[0].families;
    for (const StoredLayer *layer = layers->items; layer < layers->items + layers->count; layer++) {
        if (!(*set & layer->families)) {
            AUTO_FREE char *some = titles_of(*set), *others = titles_of(layer->families);
            return fail(error, "%s has layers of both %s and %s, such as %s; give an adapter for one of them",
                        tensor_files_label(file->tensors), some, others, layer->tensors[LORA_A]->name);
        }
        *set &= layer->families;
    }
    return true;
}

static bool keep_only(const Family *model, const AdapterFile *file, const StoredLayers *layers,
                      FamilySet *set, Error *error) {
    for (int i = 0; families[i]; i++) {
        if (families[i] == model && family_set_has(*set, i)) {
            *set = (FamilySet)1 << i;
            return true;
        }
    }
    AUTO_FREE char *titles = titles_of(*set);
    return fail(error, "%s: its layers (%s, ...) are for %s, and the model is %s; " REMEDY_OWN_MODEL,
                tensor_files_label(file->tensors), layers->items[0].tensors[LORA_A]->name, titles,
                model->title);
}

// A file whose family stays open can still be read, if all that remain take each key for the same layers.
static bool check_one_reading(const AdapterFile *file, const StoredLayers *layers, FamilySet set,
                              Error *error) {
    for (const StoredLayer *layer = layers->items; layer < layers->items + layers->count; layer++) {
        for (int i = 0; families[i]; i++) {
            StoredLayer other = *layer;
            if (!family_set_has(set, i) || (stored_layer_read_as(families[i], &other) &&
                                            !strcmp(other.names.parts[0], layer->names.parts[0])))
                continue;
            AUTO_FREE char *titles = titles_of(set);
            return fail_usage(error, "%s does not show whether %s is for %s; say so with --model",
                              tensor_files_label(file->tensors), layer->tensors[LORA_A]->name, titles);
        }
    }
    return true;
}

// Compares the layers with each published model of these families, and keeps the nearest.
static void compare_with_published(AdapterFile *file, StoredLayers *layers, FamilySet set) {
    int fewest = layers->count + 1;
    for (int i = 0; families[i]; i++) {
        if (!family_set_has(set, i))
            continue;
        read_as(families[i], layers);
        for (const PublishedSize *size = families[i]->naming->published; size->width; size++) {
            NameList misfits = misfits_in(size, layers);
            if (misfits.count >= fewest || widest(layers) <= WIDEST_SMALL_MODEL)
                continue;
            fewest = misfits.count;
            file->unpublished = misfits;
            file->size = misfits.count || !file->family ? NULL : size;
        }
    }
}

bool adapter_settle_family(AdapterFile *file, StoredLayers *layers, const Family *model, Error *error) {
    FamilySet set;
    if (!find_by_keys(file, layers, &set, error) || !check_stated_family(file, layers, set, error))
        return false;
    static const Evidence evidence[] = {has_proportions, has_published_size, is_stated};
    for (int i = 0; i < COUNT_OF(evidence); i++)
        set = narrow(set, evidence[i], file, layers);
    if (model && !keep_only(model, file, layers, &set, error))
        return false;
    // After the model, since a user may have chosen the same layers in another family.
    set = narrow(set, has_last_block, file, layers);
    const Family *any = families[__builtin_ctz(set)];
    file->family = __builtin_popcount(set) == 1 ? any : NULL;
    compare_with_published(file, layers, set);
    read_as(any, layers);
    for (StoredLayer *layer = layers->items; layer < layers->items + layers->count; layer++) {
        const char *key = layer->tensors[LORA_A]->name;
        // PEFT's config has diffusers' names whatever the keys have.
        if (layer->kind->is_kronecker)
            file->layout = strstr(key, ".lokr_") == strchr(key, '.') ? LAYOUT_LYCORIS : LAYOUT_DIFFUSERS;
        else if (any->naming->adapters_have_original_names && string_starts_with(key, ORIGINAL_KEY_PREFIX))
            memcpy(layer->peft_name, layer->names.parts[0], LAYER_NAME_BYTES);
        else if (layer->has_original_name || string_starts_with(key, "lora_"))
            file->layout = strstr(key, ".processor.") ? LAYOUT_XLABS : LAYOUT_KOHYA;
    }
    // No --model would help a file that no published model fits.
    return file->unpublished.count || check_one_reading(file, layers, set, error);
}

bool adapter_check_published(const AdapterFile *file, Error *error) {
    return !file->unpublished.count ||
           fail(error,
                "%s: %d layers are not in %s, or have another size there (%s); give an adapter for one of "
                "these",
                tensor_files_label(file->tensors), file->unpublished.count, family_titles(),
                file->unpublished.text);
}
