// The Hugging Face cache on this machine. Nothing here uses the network. Returned strings are the caller's.
#pragma once

#include <stdbool.h>

// Whether it has the form OWNER/NAME. Such a text needs no quoting in a shell.
bool hub_is_id(const char *text);

char *hub_cache_directory(void);

// The folder of an id's files, or NULL if none is cached.
char *hub_find_snapshot(const char *id);
// The same, given the cache's models--OWNER--NAME folder.
char *hub_snapshot_in(const char *repository);

// What to do to get the files, ending in the command.
char *hub_download_advice(const char *id);
