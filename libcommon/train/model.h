// The model that is trained: its files, its adapter, and the runtime that holds its parameters.
#pragma once

#include "adapters/files/assistant_file.h"
#include "adapters/files/read.h"
#include "cache-format/cache.h"
#include "model_files/model_folder.h"
#include "models/transformer.h"
#include "train/options.h"

typedef struct {
    const TrainOptions *options;
    ModelSource *source;
    TransformerConfig config;
    BaseModel base;            // unset in a plan or benchmark, which read no weights
    char *title;               // as results name the base model; unset like `base`
    json_t *content_notes;     // hashes of its files, so that they are read once (model_files/contents.h)
    const TensorFiles *stored; // the weights, for their types; NULL if a plan or benchmark finds none
    AdapterFile initial;       // --init-lora
    AssistantFile assistant;   // --assistant-lora
    int references;            // the most that a sample has
    Runtime *runtime;
    Adapter *adapter; // NULL in a full fine-tune; the step's graphs own it
} TrainModel;

// Sets `base` and `title`, once `source` and `config` are set. It reads only headers.
bool train_model_open_weights(TrainModel *model, const Cache *cache, Error *error);
// Finds the weights that the runtime's graphs name. A plan or benchmark has only an assistant's.
bool train_model_bind(const TrainModel *model, Error *error);
void train_model_close(TrainModel *model); // accepts a half-open one
