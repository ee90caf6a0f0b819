#include "models/family.h"

#include "base/memory.h"

#include <pthread.h>
#include <string.h>

const Family *const families[] = {&flux1_family, &sd3_family, NULL};

const Family *family_by_class(const char *name) {
    for (const Family *const *family = families; *family; family++)
        for (int i = 0; i < PIPELINE_CLASSES; i++)
            if (!strcmp(name, (*family)->classes[i]))
                return *family;
    return NULL;
}

static char *titles;

static void join_titles(void) {
    for (int i = 0; families[i]; i++)
        string_append(&titles, "%s%s", !i ? "" : families[i + 1] ? ", " : " or ", families[i]->title);
}

const char *family_titles(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, join_titles);
    return titles;
}
