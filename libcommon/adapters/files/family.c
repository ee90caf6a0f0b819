#include "adapters/files/family.h"

#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/name_list.h"

#include <math.h>

enum { WIDEST_SMALL_MODEL = 1024 };

// The model's width, as one layer shows it: in a block its narrower side, and outside the side that faces the
// blocks.
static int64_t model_width(const AdapterFileLayer *layer) {
    if (layer_block_number(layer->module))
        return min_i64(layer->inputs, layer->outputs);
    LayerRole role = layer_role(layer->module);
    return role == LAYER_OUTPUT || role == LAYER_MODULATION ? layer->inputs : layer->outputs;
}

typedef struct {
    int64_t width;
    const Family *family; // this and the size are NULL if no published model has this width
    const PublishedSize *size;
} Published;

// Of the families that have a model of this width, the one that the keys show, or else the first.
static Published published_like(const AdapterFile *file) {
    Published model = {0};
    for (int i = 0; i < file->layer_count; i++)
        model.width = max_i64(model.width, model_width(&file->layers[i]));
    for (int i = 0; families[i]; i++)
        for (const PublishedSize *size = families[i]->naming->published; size->width; size++)
            if (size->width == model.width && (!model.family || families[i] == file->family))
                model = (Published){model.width, families[i], size};
    return model;
}

// The family that has a keyword in the text, of at least this length.
static const Family *family_by_keyword(const char *text, size_t length) {
    for (const Family *const *family = families; text && *family; family++) {
        const char *const *keywords = (*family)->naming->architecture_keywords;
        for (int i = 0; i < MAX_KEYWORDS && keywords[i]; i++)
            if (strlen(keywords[i]) >= length && strcasestr(text, keywords[i]))
                return *family;
    }
    return NULL;
}

static int count_layers(const AdapterFile *file, const char *ending) {
    int count = 0;
    for (int i = 0; ending && i < file->layer_count; i++)
        count += path_has_suffix(file->layers[i].module, ending);
    return count;
}

const Family *adapter_family(const AdapterFile *file) {
    const Family *family = file->family ? file->family : published_like(file).family;
    if (!family)
        family = family_by_keyword(tensor_files_metadata(file->tensors, METADATA_ARCHITECTURE), 1);
    for (int i = 0; !family && families[i]; i++) {
        int fewer = count_layers(file, families[i]->naming->last_block_lacks);
        if (fewer && count_layers(file, families[i]->naming->last_block_has) == fewer + 1)
            family = families[i];
    }
    return family;
}

static bool is_part_of(Published model, const AdapterFileLayer *layer) {
    LayerNames names;
    if (!model.family || !layer_find(model.family->naming, BY_DIFFUSERS_NAME, layer->module, &names) ||
        (names.is_in_block && names.block >= model.size->blocks[names.group]))
        return false;
    LayerSize size = names.sizes[names.part];
    if (names.is_in_block && names.role != LAYER_MODULATION)
        return layer->outputs == llround(size.outputs * (double)model.width) &&
               layer->inputs == llround(size.inputs * (double)model.width);
    return (model_width(layer) == model.width || model_width(layer) <= model.size->time_width) &&
           (names.role != LAYER_TEXT_INPUT || layer->inputs == model.size->text_inputs) &&
           (names.role != LAYER_OUTPUT || layer->outputs == model.size->outputs);
}

bool adapter_check_published(const AdapterFile *file, Error *error) {
    Published model = published_like(file);
    NameList misfits = {0};
    for (int i = 0; model.width > WIDEST_SMALL_MODEL && i < file->layer_count; i++)
        if (!is_part_of(model, &file->layers[i]))
            name_list_add(&misfits, file->layers[i].parts[LORA_A].name);
    return !misfits.count ||
           fail(error,
                "%s: %d layers are not in %s, or have another size there (%s); give an adapter for one of "
                "these",
                tensor_files_label(file->tensors), misfits.count, family_titles(), misfits.text);
}

// Only these names are believed: some trainers label every adapter with their default, Stable Diffusion 1. A
// name stops being refused once a family has it as a keyword.
bool adapter_check_stated_family(const AdapterFile *file, Error *error) {
    static const char *const keys[] = {METADATA_ARCHITECTURE, "ss_base_model_version"};
    static const char *const others[] = {"flux2",  "flux.2", "flux-2", "flux_2", "flux3",   "flux.3",
                                         "flux-3", "qwen",   "krea2",  "krea-2", "hunyuan", "hidream"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const char *stated = tensor_files_metadata(file->tensors, keys[i]);
        for (int j = 0; stated && j < COUNT_OF(others); j++)
            if (!strncasecmp(stated, others[j], strlen(others[j])) &&
                !family_by_keyword(others[j], strlen(others[j])))
                return fail(error,
                            "%s: its layers (%s, ...) are for %.80s, as its %s says; give an adapter for %s",
                            tensor_files_label(file->tensors), file->layers[0].parts[LORA_A].name, stated,
                            keys[i], family_titles());
    }
    return true;
}

bool adapter_check_family(const AdapterFile *file, const Family *family, Error *error) {
    const Family *by_size = published_like(file).family;
    return ((!by_size || by_size == family) && (!file->family || file->family == family)) ||
           fail(error, "%s: %s is no layer of %s; " REMEDY_OWN_MODEL, tensor_files_label(file->tensors),
                file->layers[0].parts[LORA_A].name, family->title);
}
