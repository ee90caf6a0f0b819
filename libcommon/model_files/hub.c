#include "model_files/hub.h"

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "models/builtin.h"

#include <dirent.h>
#include <pwd.h>
#include <unistd.h>

static const char NAME_LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
enum { MAX_NAME_LENGTH = 96 };

static size_t name_length(const char *text) {
    size_t length = strspn(text, NAME_LETTERS);
    return text[0] == '.' || text[0] == '-' || length > MAX_NAME_LENGTH ? 0 : length;
}

bool hub_is_id(const char *text) {
    size_t owner = name_length(text), name = text[owner] == '/' ? name_length(text + owner + 1) : 0;
    return owner && name && !text[owner + 1 + name] && !strstr(text, "--") && !strstr(text, "..") &&
           !path_has_suffix(text, ".safetensors");
}

static const char *home_directory(void) {
    const char *home = getenv("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());
    return home ? home : user ? user->pw_dir : "";
}

char *hub_cache_directory(void) {
    // In huggingface_hub's order.
    static const struct {
        const char *variable, *below;
    } places[] = {{"HF_HUB_CACHE", ""},
                  {"HUGGINGFACE_HUB_CACHE", ""},
                  {"HF_HOME", "/hub"},
                  {"XDG_CACHE_HOME", "/huggingface/hub"}};
    for (int i = 0; i < COUNT_OF(places); i++) {
        const char *value = getenv(places[i].variable);
        if (!value || !value[0])
            continue;
        bool at_home = string_starts_with(value, "~/");
        return string_format("%s%s%s", at_home ? home_directory() : "", value + at_home, places[i].below);
    }
    return string_format("%s/.cache/huggingface/hub", home_directory());
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

// A download of one fixed revision leaves no refs/main.
static char *only_entry(const char *directory) {
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(directory, &entries, is_visible, NULL);
    char *name = count == 1 ? string_copy(entries[0]->d_name) : NULL;
    for (int i = 0; i < count; i++)
        free(entries[i]);
    return name;
}

char *hub_snapshot_in(const char *repository) {
    AUTO_FREE char *reference = path_join(repository, "refs/main"),
                   *snapshots = path_join(repository, "snapshots");
    AUTO_FREE char *revision = NULL;
    Error absent;
    if (file_read(reference, KIB, &revision, NULL, &absent))
        revision[name_length(revision)] = '\0';
    else
        revision = only_entry(snapshots);
    AUTO_FREE char *snapshot = revision && revision[0] ? path_join(snapshots, revision) : NULL;
    return snapshot && path_is_directory(snapshot) ? string_copy(snapshot) : NULL;
}

char *hub_find_snapshot(const char *id) {
    AUTO_FREE char *cache = hub_cache_directory();
    AUTO_FREE char *name = string_format("models--%.*s--%s", (int)strcspn(id, "/"), id, path_name(id));
    AUTO_FREE char *exact = path_join(cache, name);
    char *snapshot = hub_snapshot_in(exact);
    // The hub takes an id in any case, and the cache's folder has the case that it was asked for in.
    DIR *folder = snapshot ? NULL : opendir(cache);
    for (const struct dirent *entry; folder && !snapshot && (entry = readdir(folder));) {
        AUTO_FREE char *other = path_join(cache, entry->d_name);
        snapshot = strcasecmp(entry->d_name, name) ? NULL : hub_snapshot_in(other);
    }
    if (folder)
        closedir(folder);
    return snapshot;
}

#define IF_GATED \
    "if it is gated, accept its licence at https://huggingface.co/%s and give your token to 'hf auth login'"

// `hub` is a built-in model's, or NULL. Files are listed where a repository's folders hold more than is read.
static char *download_command(const char *id, json_t *hub) {
    json_t *files = json_object_get(hub, "files");
    // hf's versions disagree on how to give several --include patterns. They agree on names, and on one
    // pattern; this one leaves out the single-file copies of the weights at the top of a repository.
    const char *index = json_get_string(hub, "index");
    if (!files)
        return string_format("hf download %s %s && hf download %s --include '*/*'", id,
                             index ? index : "model_index.json", id);
    json_array_extend(files, json_object_get(hub, "transformer_weights"));
    char *command = string_format("hf download %s", id);
    for (size_t i = 0; i < json_array_size(files); i++)
        string_append(&command, " %s", json_string_value(json_array_get(files, i)));
    return command;
}

char *hub_download_advice(const char *id) {
    json_auto_t *model = builtin_model_by_hub_id(id);
    json_t *hub = json_object_get(model, "hub");
    AUTO_FREE char *command = download_command(id, hub);
    if (!model)
        return string_format("get it (" IF_GATED ") with: %s", id, command);
    const char *licence = json_get_string(hub, "licence"), *size = json_get_string(hub, "size");
    return json_is_true(json_object_get(hub, "gated"))
               ? string_format("accept its licence (%s) at https://huggingface.co/%s, give your token to "
                               "'hf auth login', then get the files (%s) with: %s",
                               licence, id, size, command)
               : string_format("get the files (%s, %s; " IF_GATED ") with: %s", size, licence, id, command);
}
