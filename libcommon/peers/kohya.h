// The hooks of kohya's three programs: sd-scripts, the GUI that starts them, and musubi-tuner.
#pragma once

#include "peers/translation.h"

// hooks.c: what runs before the table's rules, or NULL.
Hook *peer_preparation(Peer peer);

// kohya.c

// Before the table's rules: adds the settings of a saved command's --config_file.
void kohya_read_config_file(Translation *t);
// All of the hook but the noise levels, which each program draws in its own way.
void kohya_take_recipe(Translation *t);
// Takes min_timestep and max_timestep, which count from the clean end unless `from_noise`.
void kohya_take_noise_range(Translation *t, bool from_noise);

// kohya_network.c: network_module, network_args and their like.
void kohya_take_network(Translation *t);

// kohya_layers.c: takes those of `arguments` that choose layers, or give some their own rank or rate. Each is
// an array of strings, and one that holds regular expressions has them in a single string.
void kohya_take_layers(Translation *t, json_t *arguments);

void kohya_gui_interpret(Translation *t);
void musubi_prepare(Translation *t); // before the table's rules
void musubi_interpret(Translation *t);
