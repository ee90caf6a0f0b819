// The names in a run's output folder, which dit-train writes and dit-validate reads. Returned strings are the
// caller's to free.
#pragma once

#include "base/error.h"

#include <stdint.h>

#define RUN_RECORD_FILE "run.json"
#define RUN_STATUS_FILE "status.json"
#define RUN_CONFIG_FILE "config.json"
#define RUN_METRICS_FILE "metrics.jsonl"
#define RUN_IMAGES_FILE "run-images.txt" // in each checkpoint too
#define CHECKPOINT_RECORD_FILE "checkpoint.json"
#define RUN_ADAPTERS_FOLDER "adapters"
#define RUN_SUPERSEDED_FOLDER RUN_ADAPTERS_FOLDER "/superseded"
// Results, in the run's folder and in each checkpoint. adapters/lora_file.h names the adapter's.
#define RUN_EMA_LORA_FILE "pytorch_lora_weights_ema.safetensors"
#define RUN_MODEL_FOLDER "transformer"
#define RUN_EMA_MODEL_FOLDER "transformer_ema"

char *run_checkpoint_path(const char *folder, int64_t step);
char *run_adapter_path(const char *folder, const char *name, int64_t step);

// The step in a checkpoint's or an adapter's file name, or -1 if it is no such name.
int64_t checkpoint_name_step(const char *name);
int64_t adapter_name_step(const char *name);

typedef struct {
    int64_t step;
    char *path;
} Saved;

// Newest first. A folder that does not exist has none.
typedef struct {
    Saved *items;
    int64_t count;
} SavedList;

SavedList run_list_checkpoints(const char *folder);
SavedList run_list_adapters(const char *folder);
void saved_list_release(SavedList *list);

// Moves the adapters past `step` out of the run's own, into RUN_SUPERSEDED_FOLDER.
bool run_supersede_adapters(const char *folder, int64_t step, Error *error);

// Removes what a killed trainer left half written. Only the holder of the folder's lock may call it.
bool run_remove_partial(const char *folder, Error *error);
// The hidden name under which a checkpoint is written, or removed.
char *run_partial_path(const char *folder);
