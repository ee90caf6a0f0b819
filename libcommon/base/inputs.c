#include "base/inputs.h"

#include "base/files.h"

#include <ftw.h>
#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// Two tables of paths by device and inode number, and the folders whose members are not yet in the second.
static json_t *added, *members, *unlisted;

typedef struct {
    char text[40];
} Identity;

static Identity identity_of(const struct stat *status) {
    Identity identity;
    snprintf(identity.text, sizeof identity.text, "%lx:%lx", status->st_dev, status->st_ino);
    return identity;
}

static _Thread_local bool is_paused;

void inputs_set_paused(bool paused) {
    is_paused = paused;
}

void inputs_add(const char *path) {
    struct stat status;
    if (is_paused || !path || stat(path, &status) != 0)
        return;
    pthread_mutex_lock(&lock);
    if (!added) {
        added = json_object();
        members = json_object();
        unlisted = json_array();
    }
    if (S_ISDIR(status.st_mode) && !json_object_get(added, identity_of(&status).text))
        json_array_append_new(unlisted, json_string_nocheck(path));
    json_object_set_new(added, identity_of(&status).text, json_string_nocheck(path));
    pthread_mutex_unlock(&lock);
}

// The input must still be there: once it is removed, as a pruned checkpoint is, a new file may get its inode.
static bool table_has(const json_t *table, const char *path) {
    struct stat status;
    const json_t *input = stat(path, &status) == 0 ? json_object_get(table, identity_of(&status).text) : NULL;
    return input && path_is_same(path, json_string_value(input));
}

bool inputs_include(const char *path) {
    pthread_mutex_lock(&lock);
    bool found = table_has(added, path);
    pthread_mutex_unlock(&lock);
    return found;
}

static int add_member(const char *path, const struct stat *status, int type, struct FTW *walk) {
    if (type != FTW_NS && walk->level > 0)
        json_object_set_new(members, identity_of(status).text, json_string_nocheck(path));
    return 0;
}

// Folders are listed only when asked about, since one may hold a million photos.
bool inputs_surround(const char *path) {
    if (!path_exists(path))
        return false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < json_array_size(unlisted); i++)
        nftw(json_string_value(json_array_get(unlisted, i)), add_member, 16, 0);
    json_array_clear(unlisted);
    bool found = table_has(members, path);
    pthread_mutex_unlock(&lock);
    return found;
}
