// The layout, number type and metadata of a result's file, which a finished run can be asked to change.
#pragma once

#include "adapters/files/write.h"
#include "train/output/result.h"

// For a whole model, the layout has no meaning.
typedef AdapterFormat ResultFormat;

static inline void result_format_release(ResultFormat *format) {
    json_decref(format->metadata);
}
#define AUTO_FORMAT __attribute__((cleanup(result_format_release))) // as AUTO_FREE

// `path` is an adapter, or a model's weights. After a failure the format is zeroed.
bool result_format_read(const TrainModel *model, const char *path, ResultFormat *format, Error *error);
// The stored format, with the changes that the options ask for.
ResultFormat result_format_wanted(const TrainModel *model, const ResultFormat *stored);
bool result_format_equal(const ResultFormat *a, const ResultFormat *b);

// Writes result number `result`, which is stored at `from`, in another format. With a checkpoint, the values
// are rounded from its state, as if the run had been started with these options. It may be NULL.
bool result_format_write(const TrainModel *model, int result, const Checkpoint *checkpoint, const char *from,
                         const ResultFormat *format, const char *to, Error *error);
