#include "train/dataset_options.h"

#include "base/log.h"

bool dataset_options_apply(TrainOptions *options, const Cache *cache, const Options *parsed, Error *error) {
    const json_t *from_dataset = json_object_get(cache_settings(cache), CACHE_TRAINING_OPTIONS);
    for (const Option *option = recipe_options; option->name; option++) {
        const json_t *found = json_object_get(from_dataset, option->name);
        double value = json_number_value(found);
        if (!json_is_number(found) || value < option->min || value > option->max ||
            (option->kind != OPTION_INT && option->kind != OPTION_DOUBLE) ||
            options_typed(parsed, option->name))
            continue;
        void *field = (char *)&options->recipe + option->offset;
        double earlier = option->kind == OPTION_INT ? (double)*(int64_t *)field : *(double *)field;
        if (options_inherited(parsed, option->name)) {
            if (earlier != value)
                log_warning("the run keeps its --%s=%g, and not the %g of the dataset's description; give "
                            "the flag to change it",
                            option->name, earlier, value);
            continue;
        }
        if (earlier != value)
            options_unused(parsed, option->name, "beside the dataset's description, which has its own");
        if (option->kind == OPTION_INT)
            *(int64_t *)field = (int64_t)value;
        else
            *(double *)field = value;
        log_note("taking --%s=%g from the dataset's description", option->name, value);
    }
    return train_options_check(options, error);
}
