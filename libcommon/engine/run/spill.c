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
    s->piece = NEW(char, SPILL_PIECE_BYTES);
    s->fd = mkostemp(s->path, O_CLOEXEC);
    int failure = s->fd < 0 || unlink(s->path) != 0 ? errno : posix_fallocate(s->fd, 0, bytes);
    return !failure || fail(error,
                            "cannot keep %s in a temporary file in %s: %s; make room there, name another "
                            "folder in TMPDIR, or give the run more memory",
                            format_bytes(bytes).text, folder, strerror(failure));
}

bool spill_open(Spill *s, Device *device, Transfer *transfer, int64_t bytes, const char *folder,
                Error *error) {
    *s = (Spill){.device = device, .transfer = transfer};
    if (folder)
        return open_file(s, bytes, folder, error);
    if (!host_memory_open(device, bytes, &s->memory, error))
        return false;
    memset(s->memory.data, 0, (size_t)bytes);
    return true;
}

void spill_close(Spill *s) {

    host_memory_close(s->device, &s->memory);
    if (s->path && s->fd >= 0)
        close(s->fd);
    free(s->path);
    free(s->piece);
}

typedef struct {
    const Spill *spill;
    int64_t offset;
} FileSource;

static bool read_file(const void *context, int64_t first, int64_t count, void *to, Error *error) {
    const FileSource *source = context;
    return file_read_at(source->spill->fd, source->spill->path, to, count, source->offset + first, error);
}

bool spill_fetch(Spill *s, void *to, int64_t offset, int64_t bytes, Error *error) {
    if (s->memory.data)
        return s->device->api->upload(s->device, STREAM_COPY, to, s->memory.data + offset, bytes, error);
    return transfer_upload(s->transfer, STREAM_COPY, to, DTYPE_U8, bytes, read_file, &(FileSource){s, offset},
                           error);
}

bool spill_store(Spill *s, int64_t offset, const void *from, int64_t bytes, Error *error) {
    if (s->memory.data)
        return s->device->api->download(s->device, STREAM_COPY, s->memory.data + offset, from, bytes, error);
    for (int64_t done = 0; done < bytes; done += SPILL_PIECE_BYTES) {
        int64_t part = min_i64(SPILL_PIECE_BYTES, bytes - done);
        if (!transfer_download(s->transfer, STREAM_COPY, s->piece, DTYPE_U8, (const char *)from + done,
                               DTYPE_U8, part, error) ||
            !transfer_finish(s->transfer, STREAM_COPY, error) ||
            !file_write_at(s->fd, s->path, s->piece, part, offset + done, error))
            return false;
    }
    return true;
}

bool spill_write(Spill *s, int64_t offset, DType type, int64_t count, TransferSource source,
                 const void *context, Error *error) {
    if (s->memory.data)
        return source(context, 0, count, s->memory.data + offset, error);
    int64_t size = dtype_bytes(type), capacity = SPILL_PIECE_BYTES / size;
    for (int64_t first = 0; first < count; first += capacity) {
        int64_t part = min_i64(capacity, count - first);
        if (!source(context, first, part, s->piece, error) ||
            !file_write_at(s->fd, s->path, s->piece, part * size, offset + first * size, error))
            return false;
    }
    return true;
}

bool spill_read(Spill *s, int64_t offset, DType type, int64_t count, void *to, DType to_type, Error *error) {
    if (s->memory.data) {
        dtype_convert(to, to_type, s->memory.data + offset, type, count);
        return true;
    }
    int64_t size = dtype_bytes(type), capacity = SPILL_PIECE_BYTES / size;
    for (int64_t first = 0; first < count; first += capacity) {
        int64_t part = min_i64(capacity, count - first);
        if (!file_read_at(s->fd, s->path, s->piece, part * size, offset + first * size, error))
            return false;
        dtype_convert((char *)to + first * dtype_bytes(to_type), to_type, s->piece, type, part);
    }
    return true;
}
