#include "train/adapter_recipe.h"

#include "adapters/lokr.h"
#include "base/memory.h"

AdapterRecipe adapter_recipe_create(const Recipe *recipe, const Family *family, const AdapterFile *initial) {
    return (AdapterRecipe){
        recipe, initial, adapter_targets(family, recipe->lora_target),
        recipe_pattern(&rank_pattern_syntax, recipe->rank_pattern),
        recipe_pattern(&factor_pattern_syntax, recipe->use_lokr ? recipe->lokr_factor_pattern : NULL)};
}

void adapter_recipe_release(AdapterRecipe *a) {
    layer_pattern_release(&a->ranks);
    layer_pattern_release(&a->factors);
}

static const AdapterKind *kind_of(const Recipe *recipe) {
    return recipe->use_lokr ? &lokr_kind : recipe->use_dora ? &dora_kind : &lora_kind;
}

static void choose_lokr(const AdapterRecipe *a, AdapterLayer *layer) {
    int64_t factor = (int64_t)layer_pattern_value(&a->factors, layer->module, (double)a->recipe->lokr_factor);
    lokr_choose_shape(layer, factor, layer->rank, a->recipe->lokr_full_matrix);
    const AdapterFileLayer *stored = adapter_file_find(a->initial, layer->module);
    if (stored && stored->inputs == layer->inputs && stored->outputs == layer->outputs) {
        layer->kind = stored->kind;
        layer->rank = stored->rank;
        layer->kronecker = stored->kronecker;
    }
}

static void choose_layer(const void *context, AdapterLayer *layer) {
    const AdapterRecipe *a = context;
    if (!adapter_targets_list_has(a->targets.names, layer->module))
        return;
    layer->rank = (int64_t)layer_pattern_value(&a->ranks, layer->module, (double)a->recipe->rank);
    if (!layer->rank)
        return;
    layer->kind = kind_of(a->recipe);
    if (layer->kind->is_kronecker)
        choose_lokr(a, layer);
    layer->scale = adapter_scale(a->recipe->alpha, layer->rank);
}

AdapterSettings adapter_recipe_settings(const AdapterRecipe *a, const Assistant *assistant) {
    return (AdapterSettings){kind_of(a->recipe), choose_layer, a, assistant,
                             a->recipe->use_lokr ? 0 : (float)a->recipe->lora_dropout};
}

// The layers of an initial LoKr cannot take other shapes. A whole w2 has no rank to contradict.
static bool check_patterns_fit(const AdapterRecipe *a, const AdapterLayer *layer, Error *error) {
    int64_t factor = (int64_t)layer_pattern_value(&a->factors, layer->module, 0),
            rank = (int64_t)layer_pattern_value(&a->ranks, layer->module, 0);
    const char *flag = factor && !lokr_has_factor(layer, factor)    ? factor_pattern_syntax.flag
                       : rank && layer->rank && rank != layer->rank ? rank_pattern_syntax.flag
                                                                    : NULL;
    return !flag || fail_usage(error, "%s asks for another shape of %s than --init-lora has; leave it out",
                               flag, layer->module);
}

bool adapter_recipe_check(const AdapterRecipe *a, const Adapter *adapter, Error *error) {
    AUTO_FREE const char **modules = NEW(const char *, adapter->layer_count);
    for (int i = 0; i < adapter->layer_count; i++) {
        modules[i] = adapter->layers[i].module;
        if (a->recipe->use_lokr && !check_patterns_fit(a, &adapter->layers[i], error))
            return false;
    }
    if (!adapter->layer_count && a->ranks.count &&
        layer_pattern_check_used(&rank_pattern_syntax, &a->ranks, error))
        return fail_usage(error, "--rank-pattern leaves out every layer; give some a rank above 0");
    return adapter_targets_check(&a->targets, modules, adapter->layer_count, error) &&
           layer_pattern_check_used(&rank_pattern_syntax, &a->ranks, error) &&
           layer_pattern_check_used(&factor_pattern_syntax, &a->factors, error);
}
