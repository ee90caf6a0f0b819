// The files and folders that this process reads, which no output may replace. Any thread may call these.
#pragma once

#include <stdbool.h>

// Adds a file, or a folder with all that is in it or linked from it. NULL and a missing path are ignored.
void inputs_add(const char *path);

// While it is set, this thread's inputs_add does nothing: for a look at files that the work does not need.
void inputs_set_paused(bool paused);

// Whether `path` is one that was added, under any name: links and hard links count.
bool inputs_include(const char *path);
// Whether it lies in a folder that was added.
bool inputs_surround(const char *path);
