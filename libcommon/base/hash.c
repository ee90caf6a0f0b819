#include "base/hash.h"

#include "base/files.h"
#include "base/memory.h"

#include <endian.h>
#include <unistd.h>
#include <xxhash.h>

static Hash canonical(XXH128_hash_t value) {
    Hash hash;
    XXH128_canonicalFromHash((XXH128_canonical_t *)hash.bytes, value);
    return hash;
}

Hash hash_bytes(const void *data, int64_t bytes) {
    return canonical(XXH3_128bits(data, (size_t)bytes));
}

Hash hash_string(const char *text) {
    return hash_bytes(text, (int64_t)strlen(text));
}

bool hash_file(const char *path, Hash *hash, Error *error) {
    int fd;
    int64_t bytes;
    if (!file_open(path, &fd, &bytes, error))
        return false;
    char chunk[64 * KIB];
    Hasher *hasher = hasher_new();
    bool ok = true;
    for (int64_t done = 0; ok && done < bytes; done += COUNT_OF(chunk)) {
        int64_t part = min_i64(COUNT_OF(chunk), bytes - done);
        ok = file_read_at(fd, path, chunk, part, done, error);
        hasher_add(hasher, chunk, ok ? part : 0);
    }
    *hash = hasher_finish(hasher);
    close(fd);
    return ok;
}

bool hash_equal(Hash a, Hash b) {
    return !memcmp(a.bytes, b.bytes, sizeof a.bytes);
}

HashText hash_hex(Hash hash) {
    HashText result = {0};
    for (size_t i = 0; i < 2 * sizeof hash.bytes; i++)
        result.text[i] = "0123456789abcdef"[hash.bytes[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    return result;
}

bool hash_from_hex(const char *text, Hash *hash) {
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    if (digits != 2 * sizeof hash->bytes || text[digits])
        return false;
    for (size_t i = 0; i < sizeof hash->bytes; i++)
        hash->bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

Hasher *hasher_new(void) {
    Hasher *hasher = memory_required(XXH3_createState());
    XXH3_128bits_reset(hasher);
    return hasher;
}

void hasher_add(Hasher *hasher, const void *data, int64_t bytes) {
    XXH3_128bits_update(hasher, data, (size_t)bytes);
}

void hasher_add_string(Hasher *hasher, const char *text) {
    hasher_add(hasher, text, (int64_t)strlen(text) + 1);
}

void hasher_add_int(Hasher *hasher, int64_t value) {
    uint64_t little = htole64((uint64_t)value);
    hasher_add(hasher, &little, sizeof little);
}

Hash hasher_finish(Hasher *hasher) {
    Hash hash = canonical(XXH3_128bits_digest(hasher));
    XXH3_freeState(hasher);
    return hash;
}
