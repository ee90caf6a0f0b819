// Room on the device for any one of several adapter files, so that the model stays loaded while they change.
//
// All LoRAs and DoRAs share one adapter, of the highest rank that each layer has. A LoKr fits only its own
// shapes, so each that differs gets an adapter that is stacked on that one. Those not in use hold zeros.
#pragma once

#include "adapters/files/read.h"

typedef struct {
    AdapterLayer *layers; // only their modules and shapes
    int count;
    const AdapterKind *kind;
    Adapter *adapter;
} AdapterSlot;

// It starts zeroed.
typedef struct {
    AdapterSlot *items; // the first is the LoRAs'
    int count;
} AdapterSlots;

void adapter_slots_add(AdapterSlots *slots, const AdapterFile *file);
// After the last file. It is the one to attach and finish, and the slots own it.
Adapter *adapter_slots_create(AdapterSlots *slots);
void adapter_slots_release(AdapterSlots *slots);

// As adapter_file_check and adapter_load. A zeroed file leaves the model as it is.
bool adapter_slots_check(const AdapterSlots *slots, const AdapterFile *file, const char *remedy,
                         Error *error);
bool adapter_slots_load(const AdapterSlots *slots, Runtime *runtime, const AdapterFile *file, double strength,
                        Error *error);
