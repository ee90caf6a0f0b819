// Inside cache-format only: named tensors to bytes and back. Messages say what is wrong, but not where.
#pragma once

#include "cache-format/store.h"

#define RECORD_MAX_TENSOR_BYTES ((int64_t)1 << 31)
enum { RECORD_HEADER_BYTES = 24 + 96 * CACHE_MAX_TENSORS }; // at most

int64_t record_tensor_bytes(const CacheTensor *tensor);

// The caller frees the data. `key` enters the checksum, so a record is valid only under its own key.
Bytes record_encode(Hash key, const CacheTensor *tensors, int count);

// Checks the header only, so `bytes.data` need hold no more than the record's first RECORD_HEADER_BYTES.
bool record_describe(Hash key, Bytes bytes, CacheRecord *record, Error *error);

// Checks every checksum, and unpacks nothing.
bool record_is_sound(Hash key, Bytes bytes);

// As cache_read.
bool record_decode(Hash key, Bytes bytes, const CacheTensor *tensors, int count, Error *error);
