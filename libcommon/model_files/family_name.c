#include "model_files/family_name.h"

#include "model_files/source.h"

const char *model_family_name(const char *model) {
    ModelSource *source = NULL;
    Error reported_later;
    bool ok = model_source_open(&(ModelOptions){.model = model}, &source, &reported_later);
    const char *name = ok ? model_source_family(source)->builtin : NULL;
    model_source_close(source);
    return name;
}
