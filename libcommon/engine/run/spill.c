#include "engine/run/spill.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

// The disk space is allocated now, so that a disk that fills later cannot stop a step.
static bool open_file(Spill *s, int64_t bytes, const char *folder, Error *error) {
    s->path = path_join(folder, ".dit-spill-XXXXXX");
    s->buffer = NEW(char, SPILL_CHUNK_BYTES);
    s->fd = mkostemp(s->path, O_CLOEXEC);
    int failure = s->fd < 0 || unlink(s->path) != 0 ? errno : posix_fallocate(s->fd, 0, bytes);
    return !failure || fail(error,
                            "cannot keep %s in a temporary file in %s: %s; make room there, name another "
                            "folder in TMPDIR, or give the run more memory",
                            format_bytes(bytes).text, folder, strerror(failure));
}

bool spill_open(Spill *s, int64_t bytes, const char *folder, Error *error) {
    return folder ? open_file(s, bytes, folder, error)
                  : host_memory_open(s->transfer->device, bytes, &s->memory, error);
}

// A new file reads as zeros.
void spill_clear(Spill *s, int64_t offset, int64_t bytes) {
    if (!s->memory.data)
        return;
#pragma omp parallel for num_threads(s->transfer->device->info.threads) if (bytes > SPILL_CHUNK_BYTES)
    for (int64_t done = 0; done < bytes; done += SPILL_CHUNK_BYTES)
        memset(s->memory.data + offset + done, 0, (size_t)min_i64(SPILL_CHUNK_BYTES, bytes - done));
}

void spill_close(Spill *s) {
    host_memory_close(s->transfer->device, &s->memory);
    if (s->path && s->fd >= 0)
        close(s->fd);
    free(s->path);
    free(s->buffer);
}

typedef struct {
    const Spill *spill;
    int64_t offset;
} FileSource;

static bool read_file(const void *context, int64_t first, Array to, Error *error) {
    const FileSource *source = context;
    return file_read_at(source->spill->fd, source->spill->path, to.data, to.count, source->offset + first,
                        error);
}

bool spill_to_device(Spill *s, int64_t offset, Array to, Error *error) {
    Device *device = s->transfer->device;
    if (s->memory.data)
        return device->api->upload(device, STREAM_COPY, to.data, s->memory.data + offset, to.count, error);
    return transfer_upload(s->transfer, STREAM_COPY, (Source){read_file, &(FileSource){s, offset}}, to,
                           error);
}

bool spill_from_device(Spill *s, int64_t offset, Array from, Error *error) {
    Device *device = s->transfer->device;
    if (s->memory.data)
        return device->api->download(device, STREAM_COPY, s->memory.data + offset, from.data, from.count,
                                     error);
    for (int64_t done = 0; done < from.count; done += SPILL_CHUNK_BYTES) {
        Array chunk = array_chunk(from, done, SPILL_CHUNK_BYTES);
        if (!transfer_download(s->transfer, STREAM_COPY, chunk, s->buffer, DTYPE_U8, error) ||
            !file_write_at(s->fd, s->path, s->buffer, chunk.count, offset + done, error))
            return false;
    }
    return true;
}

bool spill_from_host(Spill *s, int64_t offset, DType type, int64_t count, Source source, Error *error) {
    if (s->memory.data)
        return source.read(source.context, 0, (Array){s->memory.data + offset, type, count}, error);
    int64_t size = dtype_bytes(type), capacity = SPILL_CHUNK_BYTES / size;
    for (int64_t first = 0; first < count; first += capacity) {
        Array chunk = {s->buffer, type, min_i64(capacity, count - first)};
        if (!source.read(source.context, first, chunk, error) ||
            !file_write_at(s->fd, s->path, s->buffer, array_bytes(chunk), offset + first * size, error))
            return false;
    }
    return true;
}

bool spill_to_host(Spill *s, int64_t offset, DType type, Array to, Error *error) {
    if (s->memory.data) {
        dtype_convert(to.data, to.type, s->memory.data + offset, type, to.count);
        return true;
    }
    int64_t size = dtype_bytes(type), capacity = SPILL_CHUNK_BYTES / size;
    for (int64_t first = 0; first < to.count; first += capacity) {
        int64_t count = min_i64(capacity, to.count - first);
        if (!file_read_at(s->fd, s->path, s->buffer, count * size, offset + first * size, error))
            return false;
        dtype_convert((char *)to.data + first * dtype_bytes(to.type), to.type, s->buffer, type, count);
    }
    return true;
}
