// What the dataset TOMLs of kohya's sd-scripts and musubi-tuner share. Both have [general] and [[datasets]].
#pragma once

#include "dataset/sources/description_keys.h"

// description_kohya.c

bool description_check_outline(Description *description, const json_t *root, Error *error);
// N, [W, H] or "W,H".
bool description_take_resolution(const json_t *entry, json_t *settings, Error *error);
// A run has one batch size and one rate of caption dropout.
bool description_take_training(Description *description, const json_t *entry, Error *error);

typedef struct {
    int64_t subsets, bytes;
} Totals;

// Each subset gets its own copy of what it inherits, so a small file can stand for a great deal.
bool description_check_totals(const json_t *entry, Totals *totals, Error *error);

// description_musubi.c

bool description_is_musubi(const json_t *root);
bool description_read_musubi(const json_t *root, Description *description, Error *error);
