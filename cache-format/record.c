#include "cache-format/record.h"

#include "base/memory.h"
#include "safetensors/safetensors.h"

#include <assert.h>
#include <stddef.h>
#include <zstd.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

// Higher levels gain under 1% on floating-point planes.
enum { ZSTD_LEVEL = 1, CHUNK_ELEMENTS = 4096 };

// A block of 128 KiB takes four bytes at least. So a small record cannot make its reader allocate gigabytes.
enum { ZSTD_MOST_RATIO = 32768 };

// A type's position here is its code in the file.
static const DType stored_types[] = {DTYPE_U8, DTYPE_I32, DTYPE_F32, DTYPE_BF16, DTYPE_F16};

typedef struct {
    char name[CACHE_NAME_BYTES];
    uint32_t type, rank;
    int64_t shape[CACHE_MAX_RANK];
    int64_t stored_bytes;
    Hash checksum;
} Entry;

typedef struct {
    Hash checksum;
    int64_t count;
    Entry entries[CACHE_MAX_TENSORS];
} Header;

static_assert(sizeof(Entry) == 96 && offsetof(Header, entries) == 24, "the layout is FORMAT.md's");
static_assert(sizeof(Header) == RECORD_HEADER_BYTES, "a header has room for every entry");

static int64_t header_bytes(int64_t count) {
    return (int64_t)offsetof(Header, entries) + count * (int64_t)sizeof(Entry);
}

static Hash header_checksum(Hash key, const Header *header) {
    Hasher *hasher = hasher_new();
    hasher_add(hasher, key.bytes, sizeof key.bytes);
    hasher_add_int(hasher, header->count);
    hasher_add(hasher, header->entries, header->count * (int64_t)sizeof(Entry));
    return hasher_finish(hasher);
}

int64_t cache_tensor_elements(const CacheTensor *tensor) {
    int64_t elements = 1;
    for (int i = 0; i < tensor->rank; i++)
        elements *= tensor->shape[i];
    return elements;
}

int64_t record_tensor_bytes(const CacheTensor *tensor) {
    return cache_tensor_elements(tensor) * dtype_bytes(tensor->type);
}

// A frame for each plane, so that each gets its own entropy code.
static int64_t compress_planes(const CacheTensor *tensor, uint8_t *out) {
    int64_t elements = cache_tensor_elements(tensor), width = dtype_bytes(tensor->type), written = 0;
    const uint8_t *data = tensor->data;
    AUTO_FREE uint8_t *plane = NEW(uint8_t, elements);
    for (int64_t byte = 0; byte < width; byte++) {
        for (int64_t i = 0; i < elements; i++)
            plane[i] = data[i * width + byte];
        size_t size = ZSTD_compress(out + written, ZSTD_compressBound((size_t)elements), plane,
                                    (size_t)elements, ZSTD_LEVEL);
        if (ZSTD_isError(size))
            abort(); // with room for the bound, only an allocation can fail
        written += (int64_t)size;
    }
    return written;
}

static Entry encode_tensor(const CacheTensor *tensor, uint8_t *out) {
    Entry entry = {.rank = (uint32_t)tensor->rank, .stored_bytes = compress_planes(tensor, out)};
    while (entry.type + 1 < COUNT_OF(stored_types) && stored_types[entry.type] != tensor->type)
        entry.type++;
    assert(stored_types[entry.type] == tensor->type);
    memcpy(entry.name, tensor->name, strnlen(tensor->name, sizeof entry.name - 1));
    memcpy(entry.shape, tensor->shape, (size_t)tensor->rank * sizeof *entry.shape);
    entry.checksum = hash_bytes(out, entry.stored_bytes);
    return entry;
}

Bytes record_encode(Hash key, const CacheTensor *tensors, int count) {
    assert(count <= CACHE_MAX_TENSORS);
    int64_t size = header_bytes(count), capacity = size;
    for (int i = 0; i < count; i++)
        capacity += dtype_bytes(tensors[i].type) *
                    (int64_t)ZSTD_compressBound((size_t)cache_tensor_elements(&tensors[i]));
    uint8_t *out = NEW(uint8_t, capacity);
    Header header = {.count = count};
    for (int i = 0; i < count; i++) {
        header.entries[i] = encode_tensor(&tensors[i], out + size);
        size += header.entries[i].stored_bytes;
    }
    header.checksum = header_checksum(key, &header);
    memcpy(out, &header, (size_t)header_bytes(count));
    return (Bytes){out, size};
}

static bool entry_is_sound(const Entry *entry) {
    if (entry->name[CACHE_NAME_BYTES - 1] || entry->type >= COUNT_OF(stored_types) ||
        entry->rank > CACHE_MAX_RANK)
        return false;
    int64_t bytes = dtype_bytes(stored_types[entry->type]);
    for (uint32_t i = 0; i < entry->rank; i++)
        if (entry->shape[i] < 0 || __builtin_mul_overflow(bytes, entry->shape[i], &bytes))
            return false;
    return bytes <= RECORD_MAX_TENSOR_BYTES && bytes / ZSTD_MOST_RATIO <= entry->stored_bytes;
}

static bool header_is_sound(Hash key, Bytes bytes, Header *header) {
    if (bytes.size < header_bytes(0))
        return false;
    memcpy(header, bytes.data, (size_t)header_bytes(0));
    if (header->count < 0 || header->count > CACHE_MAX_TENSORS || bytes.size < header_bytes(header->count))
        return false;
    memcpy(header->entries, (const char *)bytes.data + header_bytes(0),
           (size_t)header->count * sizeof(Entry));
    if (!hash_equal(header->checksum, header_checksum(key, header)))
        return false;
    int64_t left = bytes.size - header_bytes(header->count);
    for (int i = 0; i < header->count; i++) {
        const Entry *entry = &header->entries[i];
        if (!entry_is_sound(entry) || entry->stored_bytes < 0 || entry->stored_bytes > left)
            return false;
        left -= entry->stored_bytes;
    }
    return left == 0;
}

static bool tensor_is_sound(const Entry *entry, const void *stored_data) {
    return hash_equal(hash_bytes(stored_data, entry->stored_bytes), entry->checksum);
}

bool record_is_sound(Hash key, Bytes bytes) {
    Header header;
    if (!header_is_sound(key, bytes, &header))
        return false;
    const char *data = (const char *)bytes.data + header_bytes(header.count);
    for (int i = 0; i < header.count; data += header.entries[i++].stored_bytes)
        if (!tensor_is_sound(&header.entries[i], data))
            return false;
    return true;
}

static CacheTensor describe_entry(const Entry *entry) {
    CacheTensor tensor = {.type = stored_types[entry->type], .rank = (int)entry->rank};
    memcpy(tensor.name, entry->name, sizeof tensor.name);
    memcpy(tensor.shape, entry->shape, sizeof tensor.shape);
    return tensor;
}

bool record_describe(Hash key, Bytes bytes, CacheRecord *record, Error *error) {
    Header header;
    if (!header_is_sound(key, bytes, &header))
        return fail(error, "is damaged");
    record->count = (int)header.count;
    for (int i = 0; i < record->count; i++)
        record->tensors[i] = describe_entry(&header.entries[i]);
    return true;
}

static void join_planes(uint8_t *restrict out, const uint8_t *restrict planes, int64_t stride, int64_t width,
                        int64_t count) {
    if (width == 2) { // the trainer reads megabytes of these for each sample
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            out[2 * i] = planes[i];
            out[2 * i + 1] = planes[stride + i];
        }
        return;
    }
    for (int64_t byte = 0; byte < width; byte++)
        for (int64_t i = 0; i < count; i++)
            out[i * width + byte] = planes[byte * stride + i];
}

static void unpack(const uint8_t *planes, DType stored_type, const CacheTensor *tensor) {
    int64_t elements = cache_tensor_elements(tensor), width = dtype_bytes(stored_type);
    if (tensor->type == stored_type) {
        join_planes(tensor->data, planes, elements, width, elements);
        return;
    }
    AUTO_FREE uint8_t *chunk = NEW(uint8_t, CHUNK_ELEMENTS * width);
    for (int64_t first = 0; first < elements; first += CHUNK_ELEMENTS) {
        int64_t count = min_i64(CHUNK_ELEMENTS, elements - first);
        join_planes(chunk, planes + first, elements, width, count);
        dtype_convert((char *)tensor->data + first * dtype_bytes(tensor->type), tensor->type, chunk,
                      stored_type, count);
    }
}

static bool decode_tensor(const Entry *entry, const void *stored_data, const CacheTensor *tensor,
                          Error *error) {
    CacheTensor stored = describe_entry(entry);
    if (stored.rank != tensor->rank ||
        memcmp(stored.shape, tensor->shape, (size_t)stored.rank * sizeof *stored.shape) != 0)
        return fail(error, "has %s of shape %s where %s is needed", stored.name,
                    format_shape(stored.rank, stored.shape).text,
                    format_shape(tensor->rank, tensor->shape).text);
    if (stored.type != tensor->type && !(dtype_is_floating(stored.type) && dtype_is_floating(tensor->type)))
        return fail(error, "has %s in an unexpected type", stored.name);
    int64_t bytes = record_tensor_bytes(&stored);
    AUTO_FREE uint8_t *planes = NEW(uint8_t, bytes);
    if (!tensor_is_sound(entry, stored_data) ||
        ZSTD_decompress(planes, (size_t)bytes, stored_data, (size_t)entry->stored_bytes) != (size_t)bytes)
        return fail(error, "is damaged (in %s)", stored.name);
    unpack(planes, stored.type, tensor);
    return true;
}

bool record_decode(Hash key, Bytes bytes, const CacheTensor *tensors, int count, Error *error) {
    Header header;
    if (!header_is_sound(key, bytes, &header))
        return fail(error, "is damaged");
    for (int i = 0; i < count; i++) {
        int64_t offset = header_bytes(header.count), at = 0;
        for (; at < header.count && strcmp(header.entries[at].name, tensors[i].name) != 0; at++)
            offset += header.entries[at].stored_bytes;
        if (at == header.count)
            return fail(error, "has no tensor %s", tensors[i].name);
        if (!decode_tensor(&header.entries[at], (const char *)bytes.data + offset, &tensors[i], error))
            return false;
    }
    return true;
}
