// The commands of dit-cache. They print their results, and only cache_command_gc changes the cache.
#pragma once

#include "cache-format/samples.h"

// A line for each sample, which says whether its latents and texts are encoded.
bool cache_command_ls(Cache *cache, const SampleList *list, Error *error);

// The counts and the settings. An incomplete cache is not a failure.
bool cache_command_stat(Cache *cache, const SampleList *list, Error *error);

// Reads every record that the list and the prompts use. One that is not encoded yet is not a failure.
bool cache_command_verify(Cache *cache, const SampleList *list, Error *error);

// For a cache that was opened with CACHE_ALONE.
bool cache_command_gc(Cache *cache, const SampleList *list, Error *error);

// Writes ID.safetensors for each sample, with the tensors of its first variant and caption in their stored
// types. If only one encoder has run, the files hold that one's tensors.
bool cache_command_export(Cache *cache, const SampleList *list, const char *folder, Error *error);
