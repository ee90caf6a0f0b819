#include "models/family.h"

#include <string.h>

const Family *const families[] = {&flux1_family, &sd3_family, NULL};

const Family *family_by_class(const char *name) {
    for (const Family *const *family = families; *family; family++)
        for (int i = 0; i < PIPELINE_CLASSES; i++)
            if (!strcmp(name, (*family)->classes[i]))
                return *family;
    return NULL;
}
