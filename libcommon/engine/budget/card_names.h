// Matches names to the cards of configs/gpus.json. `key` is a card's name there, and `card` its record.
#pragma once

#include "base/json.h"

// Whether the driver calls this card so.
bool card_has_driver_name(const json_t *card, const char *name);

// Whether a user who types this may mean the card: "4090", "rtx-4090" or "NVIDIA GeForce RTX 4090", in any
// letter case. A size, as in "A100 80GB", must be the card's.
bool card_answers_to(const json_t *card, const char *key, const char *typed);
