// What each version of cuDNN can do, for the back end and for the build's choice of one. The faults are those
// that NVIDIA's cudnn-frontend works around.
#pragma once

#include <stdbool.h>
#include <stddef.h>

static inline bool dnn_has_sound_attention(size_t version) {
    return version >= 90600 && version != 91000 && version != 91001;
}

// Whether attention's backward pass needs a multiple of 128 tokens, unless it has a padding mask.
static inline bool dnn_needs_whole_tiles(size_t version) {
    return version <= 91500;
}

// Whether a masked score must be the lowest finite number instead of minus infinity. The backward pass then
// masks it both before and after subtracting the log-sum-exp.
static inline bool dnn_needs_finite_masks(size_t version) {
    return version < 91000;
}

typedef struct {
    size_t major, minor, patch;
} DnnVersion;

static inline DnnVersion dnn_split_version(size_t version) {
    size_t unit = version < 10000 ? 1000 : 10000; // cuDNN 8 has one digit for the minor version
    return (DnnVersion){version / unit, version % unit / 100, version % 100};
}
