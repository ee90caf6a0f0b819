#include "train/rate_groups.h"

#include "adapters/lora.h"
#include "base/files.h"
#include "base/memory.h"

// For the layers that no entry has, and then for each entry, there is a group; with LoRA+, a pair.
static int groups_per_entry(const Recipe *recipe) {
    return recipe->model_type != MODEL_FULL && recipe->loraplus_ratio != 1 ? 2 : 1;
}

RateGroups rate_groups_create(const Recipe *recipe) {
    LayerPattern pattern = recipe_pattern(&rate_pattern_syntax, recipe->lr_pattern);
    return (RateGroups){recipe, pattern, (1 + pattern.count) * groups_per_entry(recipe)};
}

void rate_groups_release(RateGroups *groups) {
    layer_pattern_release(&groups->pattern);
}

int rate_group_of(const RateGroups *groups, const TrainedTensor *tensor) {
    const char *name = tensor->name, *end = strrchr(name, '.');
    if (string_starts_with(name, ADAPTER_KEY_PREFIX)) {
        name += strlen(ADAPTER_KEY_PREFIX);
        end = strstr(name, groups->recipe->use_lokr ? ".lokr_" : ".lora_");
    }
    AUTO_FREE char *module = end ? string_format("%.*s", (int)(end - name), name) : string_copy(name);
    int per_entry = groups_per_entry(groups->recipe);
    // As in PEFT, DoRA's magnitudes go with B.
    bool is_faster = per_entry > 1 && !path_has_suffix(name, lora_a.key);
    return (1 + layer_pattern_find(&groups->pattern, module)) * per_entry + is_faster;
}

double rate_group_factor(const RateGroups *groups, int group) {
    const Recipe *recipe = groups->recipe;
    int per_entry = groups_per_entry(recipe), entry = group / per_entry - 1;
    return (entry < 0 ? 1 : groups->pattern.entries[entry].value / recipe->unscaled_learning_rate) *
           (group % per_entry ? recipe->loraplus_ratio : 1);
}

bool rate_groups_check(const Recipe *recipe, const Parameters *p, Error *error) {
    RateGroups groups = rate_groups_create(recipe);
    for (int i = 0; groups.pattern.count && i < p->tensor_count; i++)
        rate_group_of(&groups, &p->tensors[i]);
    bool ok = layer_pattern_check_used(&rate_pattern_syntax, &groups.pattern, error);
    rate_groups_release(&groups);
    return ok;
}
