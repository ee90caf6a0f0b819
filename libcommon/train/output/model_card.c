#include "train/output/model_card.h"

#include "adapters/files/metadata.h"
#include "adapters/files/write.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "model_files/hub.h"
#include "models/builtin.h"
#include "train/output/result.h"
#include "train/output/result_metadata.h"

#include <utf8proc.h>

typedef struct {
    const TrainModel *model;
    const json_t *metadata;
    const char *single_file;
    const char *base;
    const char *hub_id;       // of the base model, or of the published one with its sizes; or NULL
    const char *published_id; // of the variant, whatever its sizes
    bool knows_sampling;      // its variant is known, and diffusers' pipeline samples it as it should be
    char *text;
} Card;

static const char *recorded(const Card *card, const char *key, const char *fallback) {
    const char *text = json_get_string(card->metadata, key);
    return text ? text : fallback;
}

// The bytes of the character that `text` starts with, if YAML forbids it or takes it for a line break; else
// 0. The text is valid UTF-8.
static int unprintable_bytes(const char *text, int32_t *code) {
    int bytes = (int)utf8proc_iterate((const uint8_t *)text, -1, code);
    bool is_unprintable = *code < ' ' || (*code >= 0x7f && *code <= 0x9f) || *code == 0x2028 ||
                          *code == 0x2029 || *code == 0xfeff || *code == 0xfffe || *code == 0xffff;
    return bytes > 0 && is_unprintable ? bytes : 0;
}

// Appends `text` as a one-line string literal that is valid in both YAML and Python.
static void append_quoted(Card *card, const char *before, const char *text, const char *after) {
    string_append(&card->text, "%s\"", before);
    while (*text) {
        int32_t code;
        int bytes = unprintable_bytes(text, &code);
        if (bytes)
            string_append(&card->text, "\\u%04x", (unsigned)code);
        else
            string_append(&card->text, "%s%c", *text == '"' || *text == '\\' ? "\\" : "", *text);
        text += bytes ? bytes : 1;
    }
    string_append(&card->text, "\"%s", after);
}

// Appends `text` with its markup characters escaped, so that neither Markdown nor HTML interprets them.
static void append_text(Card *card, const char *before, const char *text, const char *after) {
    string_append(&card->text, "%s", before);
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == 0x7f || strchr("\\`*[]<>&|~$#", *text))
            string_append(&card->text, "&#%d;", *text);
        else
            string_append(&card->text, "%c", *text);
    }
    string_append(&card->text, "%s", after);
}

static void append_front_matter(Card *card) {
    const char *trigger = recorded(card, METADATA_TRIGGER, NULL);
    const char *task = card->model->references ? "image-to-image" : "text-to-image";
    string_append(&card->text, "---\nlibrary_name: diffusers\npipeline_tag: %s\n", task);
    if (card->hub_id)
        append_quoted(card, "base_model: ", card->hub_id, "\n");
    if (trigger)
        append_quoted(card, "instance_prompt: ", trigger, "\n");
    string_append(&card->text, "tags: [%s%s", task, card->model->adapter ? ", lora" : "");
    AUTO_FREE char *tags = string_copy(recorded(card, METADATA_TAGS, ""));
    for (char *rest = tags, *tag; (tag = strtok_r(rest, ",", &rest));)
        if (tag[strspn(tag, " ")])
            append_quoted(card, ", ", tag + strspn(tag, " "), "");
    string_append(&card->text, "]\n---\n\n");
}

static void append_recorded(Card *card, const char *before, const char *key) {
    const char *text = recorded(card, key, NULL);
    if (text)
        append_text(card, before, text, "\n");
}

static void append_pipeline(Card *card, const char *base, bool has_own_transformer) {
    const TransformerConfig *config = &card->model->config;
    if (config->family->is_modular) {
        append_quoted(card, "pipeline = diffusers.ModularPipeline.from_pretrained(", base, ")\n");
        string_append(&card->text, "%spipeline.load_components(torch_dtype=torch.bfloat16)\n",
                      has_own_transformer ? "pipeline.update_components(transformer=tuned)\n" : "");
        return;
    }
    const char *stated = config->variant->statement.text;
    string_append(&card->text, "pipeline = diffusers.%s", stated ? stated : config->family->classes[0]);
    append_quoted(card, ".from_pretrained(", base, has_own_transformer ? ", transformer=tuned, " : ", ");
    string_append(&card->text, "torch_dtype=torch.bfloat16)\n");
}

// A pipeline that takes only one reference would read a list as a batch.
static void append_references(Card *card) {
    int count = card->model->references;
    if (count == 1)
        string_append(&card->text, ", image=diffusers.utils.load_image(\"reference.png\")");
    else if (count > 1)
        string_append(&card->text,
                      ", image=[diffusers.utils.load_image(f\"reference{i + 1}.png\") for i in range(%d)]",
                      count);
}

static void append_diffusers_use(Card *card) {
    const TrainModel *m = card->model;
    const Family *pipeline = model_source_family(m->source);
    if (!pipeline->naming->diffusers_loads_kohya && result_layout(m) == LAYOUT_KOHYA) {
        string_append(&card->text,
                      "For diffusers, run `dit-lora convert --to diffusers` on the adapter.\n\n");
        return;
    }
    if (m->adapter && m->adapter->settings.kind->is_kronecker &&
        !diffusers_loads_lokr(m->adapter->layers, m->adapter->layer_count, pipeline, result_layout(m))) {
        string_append(&card->text,
                      "diffusers needs this LoKr merged into the model: run `dit-lora merge`.\n\n");
        return;
    }
    // A single file is no pipeline, so the other parts are the published model's.
    bool is_file = !card->hub_id && path_has_suffix(card->base, ".safetensors");
    const char *base = is_file ? card->published_id : card->hub_id ? card->hub_id : card->base;
    string_append(&card->text, "```python\nimport diffusers, torch\n\n");
    if (!m->adapter || is_file) {
        string_append(&card->text, "tuned = diffusers.%s", m->config.architecture->class_name);
        append_quoted(card, m->adapter ? ".from_single_file(" : ".from_pretrained(",
                      m->adapter ? card->base : RUN_MODEL_FOLDER, ", torch_dtype=torch.bfloat16)\n");
    }
    const Variant *variant = m->config.variant;
    append_pipeline(card, base, !m->adapter || is_file);
    if (m->adapter)
        string_append(&card->text,
                      "pipeline.load_lora_weights(\".\", weight_name=\"" ADAPTER_FILE_NAME "\")\n");
    if (card->knows_sampling) {
        append_quoted(card, "image = pipeline(prompt=",
                      recorded(card, METADATA_TRIGGER, m->references ? "your instruction" : "a photo"), "");
        append_references(card);
        string_append(&card->text, ", num_inference_steps=%lld, ", (long long)variant->sampling_steps);
        if (pipeline->is_modular)
            string_append(&card->text, "output=\"images\")[0]\n");
        else
            string_append(&card->text, "%s=%g).images[0]\n",
                          pipeline->guidance_argument ? pipeline->guidance_argument : "guidance_scale",
                          variant->sampling_guidance + pipeline->guidance_offset);
    }
    string_append(&card->text, "```\n\n");
}

static void append_comfy_use(Card *card) {
    const Adapter *lora = card->model->adapter;
    if (card->single_file)
        append_text(card, "For ComfyUI, put ", card->single_file, " in `models/diffusion_models`.\n\n");
    else if (lora && lora->settings.kind->comfy_needs_merge)
        string_append(&card->text, "ComfyUI needs a %s merged into the model: run `dit-lora merge`.\n\n",
                      lora->settings.kind->title);
    else if (lora)
        string_append(&card->text, "For ComfyUI, put `" ADAPTER_FILE_NAME "` in `models/loras`.\n\n");
    else
        string_append(&card->text,
                      "For ComfyUI, run `dit-train` again with `--save-format single-file`.\n\n");
}

static void append_settings(Card *card) {
    const char *text = recorded(card, METADATA_SETTINGS, NULL), *steps = recorded(card, METADATA_STEPS, NULL),
               *name;
    if (!text || !steps)
        return;
    append_text(card, "## Training\n\n| setting | value |\n|---|---|\n| steps | ", steps, " |\n");
    json_auto_t *settings = json_loads(text, 0, NULL);
    json_t *value;
    json_object_foreach(settings, name, value) {
        AUTO_FREE char *shown = json_to_bare_text(value);
        append_text(card, "| ", name, " | ");
        append_text(card, "", shown, " |\n");
    }
}

static bool has_sizes_of(const TransformerConfig *config, json_t *published_config) {
    TransformerConfig published;
    Error unreadable;
    return transformer_config_read(&(JsonFile){published_config, (char[]){"built-in"}}, &published,
                                   &unreadable) &&
           config->double_blocks == published.double_blocks && config->heads == published.heads &&
           config->head_size == published.head_size;
}

static bool put_card(Manifest *manifest, const char *text, Error *error) {
    if (manifest_may_replace(manifest, MODEL_CARD_FILE))
        return manifest_put_text(manifest, MODEL_CARD_FILE, text, error);
    if (manifest_may_replace(manifest, MODEL_CARD_SPARE_FILE))
        return manifest_put_text(manifest, MODEL_CARD_SPARE_FILE, text, error);
    log_note("no model card is written: dit wrote neither the " MODEL_CARD_FILE
             " nor the " MODEL_CARD_SPARE_FILE " in %s",
             manifest->folder);
    return true;
}

bool model_card_write(const TrainModel *m, Manifest *manifest, const json_t *metadata,
                      const char *single_file, Error *error) {
    json_auto_t *variant = builtin_model_by_name(m->config.variant->name), *title = json_text(m->title);
    const json_t *hub = json_object_get(variant, "hub");
    // A derived or unidentified model would load with the wrong pipeline, or be credited for what it is not.
    bool is_identified =
        !m->config.variant_is_assumed && has_sizes_of(&m->config, json_object_get(variant, "transformer"));
    bool is_derived = json_is_true(json_object_get(variant, "derived")),
         is_published = is_identified && !is_derived;
    Card card = {m, metadata, single_file, .knows_sampling = !m->config.variant_is_assumed && !is_derived};
    card.base = recorded(&card, METADATA_BASE_MODEL, json_string_value(title));
    card.published_id = json_get_string(hub, "id");
    card.hub_id = hub_is_id(card.base) ? card.base : is_published ? card.published_id : NULL;

    append_front_matter(&card);
    append_text(&card, "# ", recorded(&card, METADATA_TITLE, m->options->run_name), "\n\n");
    string_append(&card.text, "A %s", m->adapter ? m->adapter->settings.kind->title : "full fine-tune");
    append_text(&card, m->adapter ? " for " : " of ", card.base, ".\n");
    if (m->references)
        string_append(&card.text,
                      "It edits: give it %s%d reference picture%s, and an instruction as the prompt.\n",
                      m->references > 1 ? "up to " : "", m->references, m->references > 1 ? "s" : "");
    if (is_identified)
        append_text(&card, "The published model of this kind is under this licence: ",
                    json_get_string(hub, "licence"), ".\n");
    append_recorded(&card, "\n", METADATA_DESCRIPTION);
    append_recorded(&card, "\nAuthor: ", METADATA_AUTHOR);
    append_recorded(&card, "\nLicence: ", METADATA_LICENSE);
    append_recorded(&card, "\nPut this in the prompt: ", METADATA_TRIGGER);
    string_append(&card.text, "\n## Use\n\n");
    append_diffusers_use(&card);
    append_comfy_use(&card);
    append_settings(&card);

    AUTO_FREE char *text = card.text;
    return put_card(manifest, text, error);
}
