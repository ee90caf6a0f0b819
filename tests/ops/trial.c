#include "tests/ops/trial.h"

#include "base/memory.h"

enum { GUARD_BYTES = 256, WORKSPACE = OPERAND_COUNT, BUFFER_COUNT };

// Device memory around one operand, and its image on the host. A far operand is one piece a row.
typedef struct {
    char *memory;
    bool is_far;
    int64_t pieces, piece_bytes, piece_pitch;
    char *sent, *received;
    int64_t offset; // of the first element, in `memory` and in the images
    Matrix image;   // the operand within an image, but for its address
} Buffer;

static Layout operand_layout(const Trial *trial, const Case *c, int index) {
    const Operand *o = case_operand(c, index);
    if (o->dense || (trial->layout == LAYOUT_FAR && o->rows < 3))
        return LAYOUT_DENSE;
    if (trial->layout != LAYOUT_MIXED)
        return trial->layout;
    unsigned present = 1, before = 0;
    for (int i = 0; i < OPERAND_COUNT; i++) {
        present += i != index && case_operand(c, i)->rows;
        before += i < index && case_operand(c, i)->rows;
    }
    return trial->variation % present == before ? LAYOUT_ODD : LAYOUT_PADDED;
}

static void make_images(Buffer *buffer, uint8_t poison) {
    int64_t bytes = buffer->pieces * buffer->piece_bytes;
    buffer->sent = memset(NEW(char, bytes), poison, (size_t)bytes);
    buffer->received = NEW(char, bytes);
}

static Matrix within(const Buffer *buffer, char *image) {
    Matrix m = buffer->image;
    m.data = image + buffer->offset;
    return m;
}

static char *row_of(const Matrix *m, int64_t row) {
    return (char *)m->data + row * m->stride * dtype_bytes(m->type);
}

static void copy_rows(const Matrix *to, const Matrix *from) {
    for (int64_t r = 0; r < from->rows; r++)
        memcpy(row_of(to, r), row_of(from, r), (size_t)(from->cols * dtype_bytes(from->type)));
}

// Gives `m`, which arrives as the values on the host, its place on the device.
static bool place(const Trial *trial, const Case *c, int index, Matrix *m, Buffer *buffer, Error *error) {
    Layout layout = operand_layout(trial, c, index);
    int64_t element = dtype_bytes(m->type);
    *buffer = (Buffer){.is_far = layout == LAYOUT_FAR, .pieces = 1, .offset = GUARD_BYTES, .image = *m};
    const Operand *o = case_operand(c, index);
    buffer->image.stride += o->spare_cols;
    if (layout == LAYOUT_PADDED) {
        buffer->image.stride = round_up(buffer->image.stride, 8) + 8 * (int64_t)(1 + index % 3);
        buffer->offset += 16;
    } else if (layout == LAYOUT_ODD) {
        buffer->image.stride = (buffer->image.stride + 1 + index) | 1;
        buffer->offset += element;
    }
    buffer->piece_bytes =
        buffer->offset + (m->rows + o->spare_rows) * buffer->image.stride * element + GUARD_BYTES;
    if (buffer->is_far) {
        // The operands interleave, each with 4 KiB of every 2 MiB.
        buffer->pieces = m->rows;
        buffer->piece_bytes = 4 * KIB;
        buffer->piece_pitch = round_up(divide_up(2 * GIB + 1, m->rows - 1), MIB) * element;
        buffer->image.stride = buffer->piece_bytes / element;
        buffer->memory = (char *)trial->far_memory + index * buffer->piece_bytes;
    } else if (!trial->device->api->allocate(trial->device, buffer->piece_bytes, (void **)&buffer->memory,
                                             error)) {
        return false;
    }
    make_images(buffer, trial->poison);
    Matrix image = within(buffer, buffer->sent);
    if (o->fill != FILL_NONE)
        copy_rows(&image, m);
    m->data = buffer->memory + buffer->offset;
    m->stride = buffer->is_far ? buffer->piece_pitch / element : image.stride;
    return true;
}

static bool place_workspace(const Trial *trial, OpCall *call, Buffer *buffer, Error *error) {
    OpCall shapes = *call;
    for (int i = 0; i < OPERAND_COUNT; i++)
        call_operand(&shapes, i)->data = NULL;
    int64_t bytes = op_workspace_bytes(&trial->device->info, &shapes), words = divide_up(bytes, 4);
    *buffer = (Buffer){.pieces = 1,
                       .piece_bytes = 4 * words + 2 * (int64_t)GUARD_BYTES,
                       .offset = GUARD_BYTES,
                       .image = {NULL, DTYPE_I32, 1, words, words}};
    if (!trial->device->api->allocate(trial->device, buffer->piece_bytes, (void **)&buffer->memory, error))
        return false;
    make_images(buffer, trial->poison);
    call->workspace = buffer->memory + GUARD_BYTES;
    call->workspace_bytes = bytes;
    return true;
}

static bool transfer(Device *device, Buffer *buffers, bool to_device, Error *error) {
    for (Buffer *b = buffers; b < buffers + BUFFER_COUNT; b++) {
        for (int64_t p = 0; p < b->pieces; p++) {
            char *memory = b->memory + p * b->piece_pitch;
            int64_t bytes = b->piece_bytes;
            if (to_device
                    ? !device->api->upload(device, STREAM_COMPUTE, memory, b->sent + p * bytes, bytes, error)
                    : !device->api->download(device, STREAM_COMPUTE, b->received + p * bytes, memory, bytes,
                                             error))
                return false;
        }
    }
    return true;
}

static uint64_t hash_rows(uint64_t hash, const Matrix *m) {
    for (int64_t r = 0; r < m->rows; r++) {
        const char *row = row_of(m, r);
        for (int64_t i = 0; i < m->cols * dtype_bytes(m->type); i++)
            hash = (hash ^ (uint8_t)row[i]) * 0x100000001b3;
    }
    return hash;
}

static void accept_margin(const Operand *o, Matrix sent, Matrix received) {
    Matrix to = matrix_part(sent, 0, o->rows, o->cols, o->spare_cols),
           from = matrix_part(received, 0, o->rows, o->cols, o->spare_cols);
    copy_rows(&to, &from);
    to = matrix_part(sent, o->rows, o->spare_rows, 0, o->cols);
    from = matrix_part(received, o->rows, o->spare_rows, 0, o->cols);
    copy_rows(&to, &from);
}

static bool inspect(const Problem *problem, DeviceKind device, Buffer *buffers, uint64_t *digest,
                    Error *error) {
    *digest = 0;
    for (int i = 0; i < BUFFER_COUNT; i++) {
        Buffer *b = &buffers[i];
        if (!b->pieces)
            continue;
        int output = i == problem->source->overwrites - 1 ? 0 : i - OP_MAX_INPUTS;
        Matrix sent = within(b, b->sent), received = within(b, b->received);
        if (output >= 0 && i != WORKSPACE) {
            if (!problem_check_output(problem, device, output, &received, error))
                return false;
            *digest = hash_rows(*digest, &received);
        }
        if (output >= 0)
            copy_rows(&sent, &received);
        else
            accept_margin(case_operand(problem->source, i), sent, received);
        if (memcmp(b->sent, b->received, (size_t)(b->pieces * b->piece_bytes)) == 0)
            continue;
        if (i == WORKSPACE)
            return fail(error, "it wrote outside its workspace");
        return output >= 0 ? fail(error, "it wrote outside output %d", output)
                           : fail(error, "it wrote in or near input %d", i);
    }
    return true;
}

bool trial_run(const Trial *trial, const Problem *problem, uint64_t *digest, Error *error) {
    const Case *c = problem->source;
    Device *device = trial->device;
    OpCall call = problem->before;
    Buffer buffers[BUFFER_COUNT] = {0};
    bool ok = true;
    for (int i = 0; ok && i < OPERAND_COUNT; i++) {
        if (i == OP_MAX_INPUTS && c->overwrites)
            call.out[0] = call.in[c->overwrites - 1];
        else if (case_operand(c, i)->rows)
            ok = place(trial, c, i, call_operand(&call, i), &buffers[i], error);
    }
    ok = ok && place_workspace(trial, &call, &buffers[WORKSPACE], error) &&
         (!device->api->warm_up ||
          (device->api->warm_up(device, &call, error) && device->api->finish_warm_up(device, error))) &&
         transfer(device, buffers, true, error) && device->ops[call.kind](device, &call, error) &&
         transfer(device, buffers, false, error);
    Error later; // queued copies must end before their images are freed
    ok = device->api->synchronize(device, ok ? error : &later) && ok &&
         inspect(problem, device->info.kind, buffers, digest, error);
    for (Buffer *b = buffers; b < buffers + BUFFER_COUNT; b++) {
        device->api->release(device, b->is_far ? NULL : b->memory);
        free(b->sent);
        free(b->received);
    }
    return ok;
}
