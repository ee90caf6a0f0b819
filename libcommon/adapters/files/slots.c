#include "adapters/files/slots.h"

#include "adapters/files/load.h"
#include "adapters/lokr.h"
#include "base/memory.h"

static AdapterLayer *find_layer(const AdapterSlot *slot, const char *module) {
    for (int i = 0; i < slot->count; i++)
        if (!strcmp(slot->layers[i].module, module))
            return &slot->layers[i];
    return NULL;
}

static bool suits(const AdapterSlot *slot, const AdapterFile *file) {
    for (int i = 0; i < file->layer_count; i++) {
        AdapterLayer shape = adapter_file_layer_shape(&file->layers[i]);
        const AdapterLayer *known = find_layer(slot, shape.module);
        if (known && (!lokr_same_shape(known, &shape) || known->inputs != shape.inputs))
            return false;
    }
    return true;
}

// `count` if a LoKr suits none.
static int slot_of(const AdapterSlots *slots, const AdapterFile *file) {
    int number = file->kind && file->kind->is_kronecker;
    while (number && number < slots->count && !suits(&slots->items[number], file))
        number++;
    return number;
}

static void add_first(AdapterSlots *slots) {
    if (!slots->count)
        APPEND(slots->items, slots->count, (AdapterSlot){.kind = &lora_kind});
}

void adapter_slots_add(AdapterSlots *slots, const AdapterFile *file) {
    add_first(slots);
    int number = slot_of(slots, file);
    if (number == slots->count)
        APPEND(slots->items, slots->count, (AdapterSlot){.kind = file->kind});
    AdapterSlot *slot = &slots->items[number];
    slot->kind = adapter_kind_covering(slot->kind, file->kind);
    for (int i = 0; i < file->layer_count; i++) {
        AdapterLayer shape = adapter_file_layer_shape(&file->layers[i]),
                     *known = find_layer(slot, shape.module);
        if (known) {
            known->rank = max_i64(known->rank, shape.rank);
        } else {
            shape.module = string_copy(shape.module);
            APPEND(slot->layers, slot->count, shape);
        }
    }
}

// The scale is 1, because each file's own is folded into it as it loads.
static void choose_layer(const void *context, AdapterLayer *layer) {
    const AdapterSlot *slot = context;
    const AdapterLayer *known = find_layer(slot, layer->module);
    bool is_kronecker = slot->kind->is_kronecker;
    if (!known || (is_kronecker && (known->inputs != layer->inputs || known->outputs != layer->outputs)))
        return;
    layer->kind = is_kronecker ? known->kind : slot->kind;
    layer->rank = known->rank;
    layer->kronecker = known->kronecker;
    layer->scale = 1;
}

Adapter *adapter_slots_create(AdapterSlots *slots) {
    add_first(slots);
    for (AdapterSlot *slot = slots->items; slot < slots->items + slots->count; slot++) {
        slot->adapter = adapter_create((AdapterSettings){slot->kind, choose_layer, .context = slot});
        if (slot > slots->items)
            adapter_stack(slot[-1].adapter, slot->adapter);
    }
    return slots->items[0].adapter;
}

void adapter_slots_release(AdapterSlots *slots) {
    for (AdapterSlot *slot = slots->items; slot < slots->items + slots->count; slot++) {
        for (int i = 0; i < slot->count; i++)
            free(slot->layers[i].module);
        free(slot->layers);
        adapter_destroy(slot->adapter);
    }
    free(slots->items);
    *slots = (AdapterSlots){0};
}

// A file that has changed since it was added may suit no slot, and then has no place in the first.
static int chosen_slot(const AdapterSlots *slots, const AdapterFile *file) {
    return slot_of(slots, file) % slots->count;
}

bool adapter_slots_check(const AdapterSlots *slots, const AdapterFile *file, const char *remedy,
                         Error *error) {
    return adapter_file_check(file, slots->items[chosen_slot(slots, file)].adapter, remedy, error);
}

bool adapter_slots_load(const AdapterSlots *slots, Runtime *runtime, const AdapterFile *file, double strength,
                        Error *error) {
    for (int i = 0, chosen = chosen_slot(slots, file); i < slots->count; i++)
        if (!adapter_load(slots->items[i].adapter, runtime,
                          &(AdapterSource){i == chosen ? file : &(AdapterFile){0}, .strength = strength},
                          error))
            return false;
    return true;
}
