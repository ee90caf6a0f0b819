#include "adapters/files/family.h"

#include "adapters/files/metadata.h"
#include "adapters/targets.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/name_list.h"

enum { WIDEST_SMALL_MODEL = 1024, TEXT_WIDTH = 4096, PATCH_VALUES = 64 };

typedef struct {
    Publisher publisher;
    int64_t width;
    int double_blocks, single_blocks;
} Published;

static const Published published[] = {
    {PUBLISHER_BFL, 3072, 19, 38}, {PUBLISHER_STABILITY, 1536, 24, 0}, {PUBLISHER_STABILITY, 2432, 38, 0}};

// In a block, the narrower side of each layer is the model's width. Outside, only the final layer's outputs
// are not.
static int64_t model_width(const AdapterFileLayer *layer) {
    if (strstr(layer->module, "blocks."))
        return min_i64(layer->inputs, layer->outputs);
    return path_has_suffix(layer->module, "_out") || path_has_suffix(layer->module, "norm_out.linear")
               ? layer->inputs
               : layer->outputs;
}

static int64_t largest_width(const AdapterFile *file) {
    int64_t width = 0;
    for (int i = 0; i < file->layer_count; i++)
        width = max_i64(width, model_width(&file->layers[i]));
    return width;
}

static const Published *published_like(const AdapterFile *file) {
    int64_t width = largest_width(file);
    for (int i = 0; i < COUNT_OF(published); i++)
        if (published[i].width == width)
            return &published[i];
    return NULL;
}

static int count_layers(const AdapterFile *file, const char *ending) {
    int count = 0;
    for (int i = 0; i < file->layer_count; i++)
        count += path_has_suffix(file->layers[i].module, ending);
    return count;
}

Publisher adapter_publisher(const AdapterFile *file) {
    if (file->publisher != PUBLISHER_ANY)
        return file->publisher;
    const Published *model = published_like(file);
    if (model)
        return model->publisher;
    const char *architecture = tensor_files_metadata(file->tensors, METADATA_ARCHITECTURE);
    if (architecture && strcasestr(architecture, "flux"))
        return PUBLISHER_BFL;
    if (architecture && strcasestr(architecture, "stable-diffusion-3"))
        return PUBLISHER_STABILITY;
    // SD3's last block has no output for the text.
    int text_outputs = count_layers(file, ".to_add_out");
    return text_outputs && count_layers(file, ".add_k_proj") == text_outputs + 1 ? PUBLISHER_STABILITY
                                                                                 : PUBLISHER_ANY;
}

static bool has_published_size(const AdapterFileLayer *layer, const LayerNames *names, int64_t width) {
    // The layers that are not square, in widths.
    static const struct {
        const char *name;
        int outputs, inputs;
    } sizes[] = {{"net.0.proj", 4, 1}, {"net.2", 1, 4}, {"proj_mlp", 4, 1}, {"proj_out", 1, 5}};
    if (!strcmp(layer->module, "context_embedder"))
        return layer->inputs == TEXT_WIDTH;
    if (!strcmp(layer->module, "proj_out"))
        return layer->outputs == PATCH_VALUES;
    if (!names->is_in_block || names->is_modulation)
        return true;
    for (int i = 0; i < COUNT_OF(sizes); i++)
        if (module_matches(layer->module, sizes[i].name, strlen(sizes[i].name)))
            return layer->outputs == sizes[i].outputs * width && layer->inputs == sizes[i].inputs * width;
    return layer->outputs == layer->inputs;
}

static bool is_part_of(const Published *model, const AdapterFileLayer *layer) {
    LayerNames names;
    int part;
    if (!layer_by_diffusers_name(model->publisher, layer->module, &names, &part))
        return false;
    int blocks = strstr(layer->module, "single_") ? model->single_blocks : model->double_blocks;
    return names.block < blocks && model_width(layer) == model->width &&
           has_published_size(layer, &names, model->width);
}

bool adapter_check_published(const AdapterFile *file, Error *error) {
    if (largest_width(file) <= WIDEST_SMALL_MODEL)
        return true;
    const Published *model = published_like(file);
    NameList strangers = {0};
    for (int i = 0; i < file->layer_count; i++)
        if (!model || !is_part_of(model, &file->layers[i]))
            name_list_add(&strangers, file->layers[i].parts[LORA_A].name);
    return !strangers.count ||
           fail(error,
                "%s: %d layers are in neither FLUX.1 nor SD3, or have another size there (%s); give an "
                "adapter for one of these",
                tensor_files_label(file->tensors), strangers.count, strangers.text);
}

// Only these are believed: trainers have labelled FLUX.1's adapters with their default, Stable Diffusion 1.
bool adapter_check_stated_family(const AdapterFile *file, Error *error) {
    static const char *const keys[] = {METADATA_ARCHITECTURE, "ss_base_model_version"};
    static const char *const others[] = {"flux2",  "flux.2", "flux-2", "flux_2", "flux3",   "flux.3",
                                         "flux-3", "qwen",   "krea2",  "krea-2", "hunyuan", "hidream"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const char *stated = tensor_files_metadata(file->tensors, keys[i]);
        for (int j = 0; stated && j < COUNT_OF(others); j++)
            if (!strncasecmp(stated, others[j], strlen(others[j])))
                return fail(error,
                            "%s: its layers (%s, ...) are for %.80s, as its %s says; give an adapter for "
                            "FLUX.1 or SD3",
                            tensor_files_label(file->tensors), file->layers[0].parts[LORA_A].name, stated,
                            keys[i]);
    }
    return true;
}

bool adapter_check_publisher(const AdapterFile *file, Publisher publisher, Error *error) {
    const Published *model = published_like(file);
    bool is_other = (model && model->publisher != publisher) ||
                    (file->publisher != PUBLISHER_ANY && file->publisher != publisher);
    return !is_other ||
           fail(error, "%s: %s is no layer of %s; give --model the model that this adapter was trained on",
                tensor_files_label(file->tensors), file->layers[0].parts[LORA_A].name,
                publisher == PUBLISHER_BFL ? "FLUX.1" : "SD3");
}
