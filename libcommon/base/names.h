// Sets of names, written "a|b|c". In a name, _ and - count as the same.
#pragma once

#include <stdbool.h>

// The position of `name` in `names`, which may be NULL; or -1.
int name_position(const char *name, const char *names);
// The one that `name` is most likely a typo of, or NULL. The caller frees it.
char *nearest_name(const char *name, const char *names);

// Whether `names` has it but for letter case. Here _ and - differ.
bool name_is_listed(const char *name, const char *names);
