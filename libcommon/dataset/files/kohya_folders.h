// kohya's folders: "10_sks dog" holds images that come ten times an epoch, captioned "sks dog" if need be.
#pragma once

#include "dataset/files/subset_image.h"

// Sets the repeats and `folder_caption` of one subset's images. `pool` owns the captions.
void kohya_folders_apply(SubsetImage *images, int64_t count, Pool *pool);
