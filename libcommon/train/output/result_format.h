// The layout, number type and metadata of a result's file, which a finished run can be asked to change.
#pragma once

#include "train/trainer.h"

typedef struct {
    AdapterLayout layout;
    DType type;
    json_t *metadata;
} ResultForm;

// `path` is an adapter, or a model's weights. Release the form even after a failure.
bool result_form_read(const Trainer *trainer, const char *path, ResultForm *form, Error *error);
// What the options make of a stored form.
ResultForm result_form_wanted(const Trainer *trainer, const ResultForm *stored);
bool result_form_equal(const ResultForm *a, const ResultForm *b);
void result_form_release(ResultForm *form);

// Writes result number `result`, which is stored at `from`, in another form. With a checkpoint, the values
// are rounded from its state, as if the run had been started with these options. It may be NULL.
bool result_form_write(const Trainer *trainer, int result, const Checkpoint *checkpoint, const char *from,
                       const ResultForm *form, const char *to, Error *error);
