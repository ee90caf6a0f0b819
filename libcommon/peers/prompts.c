// The files in which kohya and SimpleTuner keep validation prompts.
#include "peers/prompt_file.h"
#include "peers/translation.h"

static bool add_prompt(Translation *t, const json_t *prompt, Error *error) {
    json_t *list = json_object_get(t->settings, "validation_prompt");
    if (json_array_size(list) >= MAX_PROMPTS)
        return fail(error, "it has over the limit of %d prompts; check that it is the right file",
                    MAX_PROMPTS);
    return json_array_append(list, json_is_string(prompt) ? (json_t *)prompt : NULL) == 0 ||
           fail(error, "an entry has no prompt; give each one its text");
}

// The tools read the file themselves. It is read here too, so that its faults are named with the config's.
void take_kohya_prompts(Translation *t) {
    const char *name = setting_text(t, "sample_prompts");
    if (!name || !translation_decides(t, "validation-prompt") ||
        !translation_decides(t, "validation-prompts")) {
        setting_take(t, "sample_prompts");
        return;
    }
    json_auto_t *unused = json_array();
    Error error;
    if (!prompt_file_read(options_config_path(t->options, name, PATH_TO_READ), unused, NULL, &error))
        translation_fault(t, "sample_prompts: %s", error.message);
    setting_move(t, "sample_prompts", "validation_prompts");
}

void take_prompt_library(Translation *t) {
    const char *name = setting_take(t, "user_prompt_library");
    if (!name || !translation_decides(t, "validation-prompt"))
        return;
    const char *path = options_config_path(t->options, name, PATH_TO_READ);
    json_t *library, *entry, *own = json_object_get(t->settings, "validation_prompt");
    Error error;
    bool ok = document_load(path, &library, &error) &&
              (json_is_object(library) || fail(&error, "%s is a list; write {\"name\": \"prompt\"}", path));
    // A new list, since each tool that checks the file starts from the same one.
    if (json_object_size(library))
        json_object_set_new(t->settings, "validation_prompt",
                            json_is_array(own)    ? json_copy(own)
                            : json_is_string(own) ? json_pack("[O]", own)
                                                  : json_array());
    json_object_foreach(library, name, entry) {
        if (json_object_size(entry) > 1)
            translation_warn(t, "validation-prompt",
                             "user_prompt_library: of the entry %.80s, only the prompt is used", name);
        ok = ok && add_prompt(t, json_is_object(entry) ? json_object_get(entry, "prompt") : entry, &error);
    }
    json_decref(library);
    if (!ok)
        translation_fault(t, "user_prompt_library: %s", error.message);
}
