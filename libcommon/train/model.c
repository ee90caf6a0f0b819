#include "train/model.h"

#include "adapters/files/metadata.h"
#include "base/files.h"
#include "base/inputs.h"
#include "base/log.h"
#include "base/memory.h"
#include "model_files/hub.h"
#include "models/builtin.h"
#include "models/variant.h"

// Compares fingerprints if that model is on this machine. Otherwise this one counts as its copy, unless it is
// another variant or records a fine-tune.
static bool is_copy_of(const TrainModel *m, const char *hub_id) {
    ModelSource *original = NULL;
    Hash own, other;
    Error absent;
    bool is_comparable = model_source_open(&(ModelOptions){.model = hub_id}, &original, &absent) &&
                         model_source_weights_fingerprint(original, "transformer", &other, &absent) &&
                         model_source_weights_fingerprint(m->source, "transformer", &own, &absent);
    model_source_close(original);
    json_auto_t *published = builtin_model_by_hub_id(hub_id);
    const char *variant = json_get_string(published, "name");
    return is_comparable ? hash_equal(own, other)
                         : !tensor_files_metadata(m->base.tensors, METADATA_STEPS) &&
                               (!variant || strcmp(variant, m->config.variant->name) == 0);
}

bool train_model_open_weights(TrainModel *m, const Cache *cache, Error *error) {
    // Protect these from being overwritten even if no option names them: the cache has a default, and
    // remembers the model.
    const char *name = model_source_name(m->source);
    AUTO_FREE char *transformer = path_join(name, "transformer");
    inputs_add(m->options->common.cache);
    inputs_add(name);
    inputs_add(transformer);
    variant_note_assumed(&m->config);
    if (m->config.variant->training_warning && !m->options->assistant_lora)
        log_warning("%s", m->config.variant->training_warning);
    if (!model_source_config(m->source, "transformer", &m->base.config, error) ||
        !model_source_tensors(m->source, "transformer", &m->base.tensors, error))
        return false;
    // The title is the hub id that the cache remembers, if --model names a copy of that model.
    const char *remembered = cache_setting_string(cache, CACHE_MODEL);
    m->title = remembered && hub_is_id(remembered) && !hub_is_id(name) && is_copy_of(m, remembered)
                   ? string_copy(remembered)
                   : model_source_title(m->source);
    return true;
}

bool train_model_bind(const TrainModel *m, Error *error) {
    return (!m->base.tensors || runtime_bind(m->runtime, "transformer", m->base.tensors, error)) &&
           (!m->options->assistant_lora || assistant_file_bind(&m->assistant, m->runtime, error));
}

void train_model_close(TrainModel *m) {
    runtime_close(m->runtime);
    adapter_file_close(&m->initial);
    assistant_file_close(&m->assistant);
    json_decref(m->content_notes);
    free(m->title);
    model_source_close(m->source);
}
