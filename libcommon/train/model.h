// The model that is trained: its files, its adapter, and the runtime that holds its parameters.
#pragma once

#include "adapters/files/read.h"
#include "model_files/model_folder.h"
#include "models/transformer.h"
#include "train/options.h"

typedef struct {
    const TrainOptions *options;
    ModelSource *source;
    TransformerConfig config;
    BaseModel base;        // unset in a plan or benchmark, which read no weights
    char *title;           // as results name the base model; unset like `base`
    json_t *content_notes; // hashes of its files, so that they are read once (model_files/contents.h)
    Runtime *runtime;
    Adapter *adapter; // NULL in a full fine-tune
} TrainModel;
