#include "dataset/files/name_matching.h"

#include "base/encoding.h"
#include "base/files.h"
#include "base/memory.h"
#include "image/format.h"

#include <dirent.h>
#include <string.h>
#include <utf8proc.h>

// macOS puts a narrow space in a screenshot's name, where people type a plain one.
static int32_t plain_character(int32_t code, void *unused) {
    (void)unused;
    return code == '\\' ? '/' : utf8proc_category(code) == UTF8PROC_CATEGORY_ZS ? ' ' : code;
}

static char *map_name(const char *name, utf8proc_option_t more) {
    uint8_t *mapped;
    utf8proc_map_custom((const uint8_t *)name, 0, &mapped,
                        UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | more, plain_character, NULL);
    char *key = mapped ? (char *)mapped : string_copy(name);
    text_trim(key);
    const char *start = key;
    while (string_starts_with(start, "./"))
        start += 2;
    return memmove(key, start, strlen(start) + 1);
}

char *name_normalized(const char *name) {
    return map_name(name, 0);
}

char *name_folded(const char *name) {
    return map_name(name, UTF8PROC_CASEFOLD);
}

Hash name_folded_key(const char *name) {
    AUTO_FREE char *folded = name_folded(name);
    return hash_string(folded);
}

Hash folder_key(const char *path) {
    return hash_bytes(path, path_folder_bytes(path));
}

// Only the file's name is folded: folders that differ in case are different folders.
static Hash folded_path_key(const char *path) {
    AUTO_FREE char *folded = name_folded(path_name(path)),
                   *whole = string_format("%.*s%s", path_folder_bytes(path), path, folded);
    return hash_string(whole);
}

// Takes `path`.
static void add_neighbour(Neighbours *neighbours, char *path) {
    if (image_has_picture_name(path)) {
        hash_map_set(&neighbours->images, hash_string(path), 0);
        hash_map_set(&neighbours->images, hash_bytes(path, path_stem_bytes(path)), 0);
        free(path);
        return;
    }
    Hash key = folded_path_key(path);
    APPEND(neighbours->files, neighbours->count,
           (struct Neighbour){path, hash_map_get(&neighbours->by_folded_path, key)});
    hash_map_set(&neighbours->by_folded_path, key, neighbours->count - 1);
}

void neighbours_add_folder(Neighbours *neighbours, const char *path, int length) {
    if (hash_map_add(&neighbours->folders, hash_bytes(path, length), 0) != HASH_MAP_ABSENT)
        return;
    AUTO_FREE char *folder = string_format("%.*s", length, path);
    DIR *listing = opendir(length ? folder : ".");
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (entry->d_name[0] != '.' && entry->d_type != DT_DIR)
            add_neighbour(neighbours, string_format("%s%s", folder, entry->d_name));
    if (listing)
        closedir(listing);
}

void neighbours_free(Neighbours *neighbours) {
    for (int64_t i = 0; i < neighbours->count; i++)
        free(neighbours->files[i].path);
    free(neighbours->files);
    hash_map_free(&neighbours->by_folded_path);
    hash_map_free(&neighbours->images);
    hash_map_free(&neighbours->folders);
}

bool neighbours_have_image(const Neighbours *neighbours, const char *path, int length) {
    return hash_map_has(&neighbours->images, hash_bytes(path, length));
}

const char *neighbours_find(const Neighbours *neighbours, const char *path, int extension_bytes,
                            const char **rival) {
    const char *found = *rival = NULL;
    int stem = (int)strlen(path) - extension_bytes;
    int64_t index = neighbours->count ? hash_map_get(&neighbours->by_folded_path, folded_path_key(path))
                                      : HASH_MAP_ABSENT;
    for (; index != HASH_MAP_ABSENT; index = neighbours->files[index].next) {
        const char *other = neighbours->files[index].path;
        int other_stem = (int)max_i64((int64_t)strlen(other) - extension_bytes, 0);
        if ((other_stem == stem && strncmp(other, path, (size_t)stem) == 0) ||
            !neighbours_have_image(neighbours, other, other_stem))
            *(found ? rival : &found) = other;
    }
    return found;
}
