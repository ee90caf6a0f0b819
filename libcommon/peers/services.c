// The tools never use the network, so where a file asks for an upload they say which command does it.
#include "checkpoint/manifest.h"
#include "peers/translation.h"

// Only the numbers: a step's record also names its photos.
#define WANDB_SCRIPT                                                                                     \
    "import json, sys, wandb; run = wandb.init(project=sys.argv[1], name=(sys.argv[3:] or [None])[0]); " \
    "[run.log({k: v for k, v in r.items() if isinstance(v, (int, float))}, step=r[\"step\"]) "           \
    "for r in map(json.loads, open(sys.argv[2]))]"

static const char *word(Translation *t, const char *text) {
    return options_keep(t->options, shell_word(text));
}

static const char *path_word(Translation *t, const char *folder, const char *name) {
    return word(t, options_keep(t->options, path_join(folder, name)));
}

static const char *output_folder(Translation *t) {
    const char *chosen = setting_chosen(t, "output_dir");
    if (chosen[0] && !options_typed(t->options, "output-dir"))
        chosen = options_config_path(t->options, chosen, PATH_TO_WRITE);
    return options_keep(t->options, path_absolute(chosen[0] ? chosen : "output"));
}

// A README.md of the user's own is not the card.
static const char *card_name(const char *folder) {
    Manifest manifest = manifest_open(folder);
    if (!manifest.exists)
        manifest_adopt_cards(&manifest);
    bool is_card = manifest_may_replace(&manifest, MODEL_CARD_FILE);
    manifest_close(&manifest);
    return is_card ? MODEL_CARD_FILE : MODEL_CARD_SPARE_FILE;
}

// Each file by its name. The folder also holds records with the user's paths and the photos' names, and older
// versions of hf keep only the last --include.
static void describe_hub(Translation *t, const char *folder) {
    const char *repository = setting_take(t, "hub_model_id"),
               *inner = setting_take(t, "huggingface_path_in_repo"),
               *type = setting_take(t, "huggingface_repo_type"), *name = setting_chosen(t, "output_name");
    const char *start = translation_format(t, "hf upload%s%s%s -- %s",
                                           setting_take_flag(t, "model_card_private") ? " --private" : "",
                                           type ? " --repo-type=" : "", type ? word(t, type) : "",
                                           word(t, repository ? repository : path_name(folder)));
    bool is_full = !strcasecmp(setting_chosen(t, "model_type"), "full"),
         has_ema = value_is_on(
             json_object_get(json_object_get(t->typed, "use_ema") ? t->typed : t->settings, "use_ema"));
    bool is_single =
        is_full && name_position(setting_chosen(t, "save_format"), "single-file|kohya|comfyui") >= 0;
    const char *stem = is_single ? name[0] ? name : path_name(folder)
                       : is_full ? "transformer"
                                 : "pytorch_lora_weights";
    const char *command = "";
    for (int i = 0; i < 2 + has_ema; i++) {
        bool is_card = i > has_ema;
        const char *file = is_card ? card_name(folder)
                                   : translation_format(t, "%s%s%s", stem, i ? "_ema" : "",
                                                        is_full && !is_single ? "" : ".safetensors");
        command =
            translation_format(t, "%s%s%s %s %s", command, i ? " && " : "", start, path_word(t, folder, file),
                               path_word(t, inner ? inner : "", is_card ? MODEL_CARD_FILE : file));
    }
    translation_warn_in_train(t, "push_to_hub: nothing is uploaded; when the run is done, use: %s", command);
}

static void describe_wandb(Translation *t, const char *folder) {
    const char *project = setting_take(t, "tracker_project_name"), *run = setting_take(t, "tracker_run_name");
    translation_warn_in_train(
        t, "wandb: nothing is sent; to chart the run so far, use: python3 -c '%s' %s %s%s%s", WANDB_SCRIPT,
        word(t, project ? project : path_name(folder)), path_word(t, folder, "metrics.jsonl"), run ? " " : "",
        run ? word(t, run) : "");
}

void describe_services(Translation *t) {
    const char *tracker = setting_chosen(t, "report_to");
    if (setting_take_flag(t, "push_to_hub"))
        describe_hub(t, output_folder(t));
    if (strstr(tracker, "wandb") || !strcmp(tracker, "all")) {
        setting_take(t, "report_to");
        describe_wandb(t, output_folder(t));
    } else if (setting_is_on(t, "report_to") && strcmp(tracker, "tensorboard") != 0) {
        setting_drop(t, "report_to", "learning-rate",
                     "here: nothing is sent, and metrics.jsonl has the figures");
    }
}
