// What a layer of an adapter file adds to its weight, whatever its kind: as two factors B A, or in full.
#pragma once

#include "adapters/arithmetic/dense.h"
#include "adapters/files/file.h"

// Other kinds become a LoRA exactly only up to this rank. Above it, a real model's would take many gigabytes.
enum { CHANGE_LARGEST_CONVERTED_RANK = 256 };

// Whether it depends on the model's weights, as a DoRA's does.
bool change_needs_weights(const AdapterFile *file);

// True for a LoRA, and for a LoKr of a low rank.
bool change_is_factored(const AdapterFileLayer *layer);
// That of its factors, or else a bound on its rank.
int64_t change_rank(const AdapterFileLayer *layer);

// For a factored one. `a` is [rank, inputs] and starts zeroed; `b` is [outputs, rank], with rows `stride`
// apart. Both fail if a value is not finite.
bool change_read_a(const AdapterFileLayer *layer, float *a, Error *error);
bool change_read_b(const AdapterFileLayer *layer, double scale, float *b, int64_t stride, Error *error);

// For any: adds it, times `scale`, to `sum`. `weights` fit the file, or are NULL if they are not needed.
bool change_add_dense(const AdapterFile *file, const AdapterFileLayer *layer, const TensorFiles *weights,
                      double scale, Dense sum, Error *error);
