// A tensor's bytes as they are stored, which every number format reads through.
#include "base/files.h"
#include "base/memory.h"
#include "safetensors/safetensors.h"

#include <assert.h>

bool tensor_read_stored(const TensorInfo *tensor, int64_t first, int64_t bytes, void *data, Error *error) {
    assert(first >= 0 && bytes >= 0 && first + bytes <= tensor->bytes);
    // Swapped halves are a rotation, so a read wraps round at most once.
    int64_t start = tensor->has_swapped_halves && bytes ? (first + tensor->bytes / 2) % tensor->bytes : first;
    int64_t head = min_i64(bytes, tensor->bytes - start);
    return file_read_at(tensor->fd, tensor->path, data, head, tensor->offset + start, error) &&
           (head == bytes ||
            file_read_at(tensor->fd, tensor->path, (char *)data + head, bytes - head, tensor->offset, error));
}
