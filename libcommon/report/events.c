#include "report/events.h"

#include "base/files.h"
#include "base/hash.h"
#include "base/memory.h"

#include <dirent.h>
#include <math.h>
#include <string.h>

#define NAME_PREFIX "events.out.tfevents."
#define NAME_SUFFIX ".dit"

// Protocol Buffers' wire types, and the fields of TensorBoard's event.proto and summary.proto.
enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };
enum {
    EVENT_WALL_TIME = 1,
    EVENT_STEP = 2,
    EVENT_FILE_VERSION = 3,
    EVENT_SUMMARY = 5,
    EVENT_SESSION_LOG = 7
};
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SIMPLE = 2, SESSION_STATUS = 1, SESSION_START = 1 };

// An encoded protobuf message. The few short tags of this file always fit.
typedef struct {
    uint8_t bytes[256];
    size_t length;
} Message;

static void put_bytes(Message *m, const void *data, size_t length) {
    memcpy(m->bytes + m->length, data, length);
    m->length += length;
}

static void put_varint(Message *m, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        m->bytes[m->length++] = (uint8_t)(value | 0x80);
    m->bytes[m->length++] = (uint8_t)value;
}

static void put_key(Message *m, unsigned field, unsigned wire_type) {
    put_varint(m, field << 3 | wire_type);
}

static void put_sized(Message *m, unsigned field, const void *data, size_t length) {
    put_key(m, field, SIZED);
    put_varint(m, length);
    put_bytes(m, data, length);
}

static void put_scalar(Message *summary, const char *tag, double scalar) {
    if (!isfinite(scalar))
        return;
    Message value = {0};
    put_sized(&value, VALUE_TAG, tag, strlen(tag));
    put_key(&value, VALUE_SIMPLE, FIXED32);
    put_bytes(&value, &(float){(float)scalar}, sizeof(float));
    put_sized(summary, SUMMARY_VALUE, value.bytes, value.length);
}

// CRC-32C, masked as in TensorFlow's record files.
static uint32_t checksum(const void *data, size_t length) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < length; i++) {
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0x82f63b78u & -(crc & 1));
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8u;
}

static void write_checked(FILE *out, const void *data, size_t length) {
    fwrite(data, 1, length, out);
    fwrite(&(uint32_t){checksum(data, length)}, sizeof(uint32_t), 1, out);
}

static void write_event(FILE *out, double unix_time, int64_t step, unsigned field, const Message *content) {
    Message event = {0};
    put_key(&event, EVENT_WALL_TIME, FIXED64);
    put_bytes(&event, &unix_time, sizeof unix_time);
    if (step) {
        put_key(&event, EVENT_STEP, VARINT);
        put_varint(&event, (uint64_t)step);
    }
    put_sized(&event, field, content->bytes, content->length);
    write_checked(out, &(uint64_t){event.length}, sizeof(uint64_t));
    write_checked(out, event.bytes, event.length);
}

// Returns the number of validation losses.
static int write_events(FILE *out, const History *h) {
    // wandb orders events by their times, so step 0 comes a moment before the first.
    StepMetrics start = {0, NAN, NAN, NAN, h->steps[0].unix_time - 1e-3};
    // Each file opens with its version, and with a session start, at which TensorBoard forgets the events of
    // earlier files.
    Message version = {"brain.Event:2", strlen("brain.Event:2")},
            session = {{SESSION_STATUS << 3 | VARINT, SESSION_START}, 2};
    write_event(out, start.unix_time, 0, EVENT_FILE_VERSION, &version);
    write_event(out, start.unix_time, 0, EVENT_SESSION_LOG, &session);
    const Result *result = h->results, *end = h->results + h->result_count;
    int losses = 0;
    for (int64_t i = -1; i < h->step_count; i++) {
        const StepMetrics *at = i < 0 ? &start : &h->steps[i];
        double validation[2] = {NAN, NAN}; // of the weights, and of their EMA
        for (; result < end && result->step <= at->step; result++)
            if (result->step == at->step && result->loss)
                validation[result->is_ema] = result_loss(result);
        losses += !isnan(validation[0]) + !isnan(validation[1]);
        Message summary = {0};
        put_scalar(&summary, "train/loss", at->loss);
        put_scalar(&summary, "train/lr", at->learning_rate);
        put_scalar(&summary, "train/grad_norm", at->gradient_norm);
        put_scalar(&summary, "validation/loss", validation[0]);
        put_scalar(&summary, "validation/loss_ema", validation[1]);
        if (summary.length)
            write_event(out, at->unix_time, at->step, EVENT_SUMMARY, &summary);
    }
    return losses;
}

static bool is_own_name(const char *name) {
    int length = 0;
    sscanf(name, NAME_PREFIX "%*10[0-9].%*6[0-9].%*8[0-9a-f]" NAME_SUFFIX "%n", &length);
    return length && !name[length];
}

static bool remove_others(const char *folder, const char *kept, Error *error) {
    DIR *directory = opendir(folder);
    if (!directory)
        return fail_errno(error, "read", folder);
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(directory));) {
        const char *name = entry->d_name;
        if (!is_own_name(name) || !strcmp(name, kept))
            continue;
        AUTO_FREE char *path = path_join(folder, name);
        ok = !path_is_file(path) || path_remove_tree(path, error);
    }
    closedir(directory);
    return ok;
}

bool events_write(const History *h, Error *error) {
    if (!h->step_count)
        return true;
    AUTO_FREE char *data = NULL;
    size_t bytes = 0;
    FILE *out = memory_required(open_memstream(&data, &bytes));
    int losses = write_events(out, h);
    fclose(out);
    // Readers take files in the order of their names.
    AUTO_FREE char *name =
        string_format(NAME_PREFIX "%010lld.%06d.%.8s" NAME_SUFFIX, (long long)history_last_step(h), losses,
                      hash_hex(hash_bytes(data, (int64_t)bytes)).text);
    AUTO_FREE char *path = path_join(h->index->folder, name);
    return (path_exists(path) || file_write_atomic(path, data, (int64_t)bytes, error)) &&
           remove_others(h->index->folder, name, error);
}
