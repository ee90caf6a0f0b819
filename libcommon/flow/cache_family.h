// Which family of models a cache was encoded for. Sizes do not tell: two VAEs may have the same channels.
#pragma once

#include "cache-format/cache.h"
#include "models/family.h"

// Whether the cache has texts, and they are not another family's.
bool cache_has_texts_for(Cache *cache, const Family *family);

// Fails, naming both families and the tools to run, if the latents or the texts are another family's.
// Families with the same VAE share their latents. A --vae that one of the first caches was made with is only
// warned of.
bool cache_check_family(Cache *cache, const Family *family, Error *error);
