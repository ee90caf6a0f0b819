// Finds the caption tables among each subset's images, and reads every image's captions.
#pragma once

#include "dataset/files/image_list.h"

// An image whose caption file is unusable is left out. Captions in another encoding, and unreadable tables
// that an image needs, fail the call after each is named.
bool captions_read_all(ImageList *list, int threads, Error *error);
