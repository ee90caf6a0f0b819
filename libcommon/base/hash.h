// Content hashes: XXH3, 128 bits, in its canonical byte order, so the same on every machine.
//
//     Hasher *hasher = hasher_new();
//     hasher_add_string(hasher, caption);
//     hasher_add_int(hasher, length);
//     Hash key = hasher_finish(hasher);
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
    uint8_t bytes[16];
} Hash;

typedef struct {
    char text[33];
} HashText;

Hash hash_bytes(const void *data, int64_t bytes);
Hash hash_string(const char *text); // without its NUL
bool hash_file(const char *path, Hash *hash, Error *error);
bool hash_equal(Hash a, Hash b);
HashText hash_hex(Hash hash);
bool hash_from_hex(const char *text, Hash *hash); // false unless it is exactly 32 hex digits

typedef struct XXH3_state_s Hasher; // xxHash's own

Hasher *hasher_new(void);
void hasher_add(Hasher *hasher, const void *data, int64_t bytes);
void hasher_add_string(Hasher *hasher, const char *text); // with its NUL, so that neighbours cannot merge
void hasher_add_int(Hasher *hasher, int64_t value);       // as 8 bytes, little-endian
Hash hasher_finish(Hasher *hasher);                       // and frees it
