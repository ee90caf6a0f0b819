// A run's settings: a JSON object of all that decides its result, which is the recipe and the identities of
// the model, the data, the starting adapter and the assistant. run.json and each checkpoint keep them, and a
// resume compares them. The key of a flag is the flag itself, such as "--seed".
#pragma once

#include "train/data.h"
#include "train/model.h"

#define SETTING_MODEL_CONTENT "transformer's weights"
#define SETTING_INIT_LORA "--init-lora"
#define SETTING_ASSISTANT "--assistant-lora"
#define SETTING_MICRO_BATCH "micro_batch"

bool settings_create(const TrainModel *model, const TrainData *data, json_t **settings, Error *error);
// Adds the hash of every byte of the transformer, unless it is there. That may read the whole model, so a new
// run waits with it until it is known to fit.
bool settings_add_model_content(json_t *settings, const TrainModel *model, Error *error);

// The value of a flag that is named without its hyphens, or NULL.
json_t *settings_flag(const json_t *settings, const char *name);
int64_t settings_step_samples(const json_t *settings); // over all ranks

// A copy of stored settings, or NULL for NULL. A flag that is given now, and is newer than the stored run,
// gets its default, since that is how the run behaved.
json_t *settings_with_newer_flags(const json_t *stored, const Options *parsed);
// The number of ranks belongs to the machine, so a run may go on with another, and split the same samples a
// step in another way. Edits `before`, which may be NULL, so that this is no change. Returns whether a step
// keeps its size.
bool settings_ignore_rank_change(json_t *before, const json_t *now);

// "--learning-rate was 0.0001 and is now 0.0002, ...", as a new string; or NULL if nothing differs.
char *settings_describe_changes(const json_t *before, json_t *now);
// A changed flag that decides which tensors a checkpoint holds, or what they were trained beside, and so
// cannot change; or NULL.
const char *settings_changed_fixed_flag(const json_t *before, const json_t *now);
