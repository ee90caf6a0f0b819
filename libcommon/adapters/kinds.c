#include "adapters/kind.h"

const AdapterKind *const adapter_kinds[] = {&lora_kind, &dora_kind, &whole_lokr_kind, &lokr_kind, NULL};

const AdapterKind *adapter_kind_covering(const AdapterKind *a, const AdapterKind *b) {
    return !a || (b && b->part_count > a->part_count) ? b : a;
}
