#include "validate/tasks.h"

#include "adapters/files/read.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "model_files/contents.h"
#include "validate/target_entry.h"

// The next free one if it is not open yet.
static OutputFolder *output_of(const TaskList *tasks, const Target *target) {
    OutputFolder *output = tasks->outputs;
    while (output < tasks->outputs + tasks->output_count && !target_is_at(target, output->index->output_dir))
        output++;
    return output;
}

bool tasks_open_outputs(TaskList *tasks, const TargetList *targets, Error *error) {
    *tasks = (TaskList){.outputs = NEW(OutputFolder, targets->count),
                        .indexes = NEW(ResultsIndex, targets->count)};
    for (const Target *s = targets->items; s < targets->items + targets->count; s++) {
        OutputFolder *output = output_of(tasks, s);
        if (output->index)
            continue;
        output->index = &tasks->indexes[tasks->output_count++];
        if (!results_index_open(output->index, s->output_dir, error))
            return false;
    }
    return true;
}

int tasks_busy_outputs(const TaskList *tasks) {
    int busy = 0;
    for (int i = 0; i < tasks->output_count; i++)
        busy += tasks->outputs[i].index->is_busy;
    return busy;
}

int tasks_select_group(TaskList *tasks, int group, const char **run) {
    json_auto_t *groups = json_object();
    const char *first = NULL;
    for (OutputFolder *output = tasks->outputs; output < tasks->outputs + tasks->output_count; output++) {
        const char *base = json_get_string(results_index_run_settings(output->index), "transformer");
        if (base && !json_object_get(groups, base))
            json_object_set_new(groups, base, json_integer((json_int_t)json_object_size(groups)));
        output->is_skipped = (base ? json_get_int(groups, base) : 0) != group;
        first = first || !base || output->is_skipped ? first : output->index->output_dir;
    }
    int count = (int)json_object_size(groups);
    *run = count > 1 ? first : *run;
    return count;
}

bool tasks_identify_model(TaskList *tasks, ModelSource *source, PictureRecipe *recipe, Error *error) {
    int own = 0; // the first folder whose notes can be saved
    while (own < tasks->output_count - 1 && tasks->outputs[own].index->is_busy)
        own++;
    json_t *notes = results_index_notes(tasks->outputs[own].index);
    // The trainer has read these weights already.
    json_object_update_missing(notes, json_object_get(tasks->outputs[own].index->run, RUN_NOTES_KEY));
    return content_of_part(source, "transformer", notes, &recipe->model_content, error) &&
           (!recipe_draws(recipe) || content_of_part(source, "vae", notes, &recipe->vae_content, error));
}

// The first weights that an index met under a fingerprint are known by that fingerprint alone. Stored losses
// that have no content hash then stay on the curve; those of pruned checkpoints could not be measured again.
static Hash model_for_losses(ResultsIndex *index, const PictureRecipe *recipe) {
    json_t *notes = results_index_notes(index), *content = json_string(hash_hex(recipe->model_content).text);
    HashText fingerprint = hash_hex(recipe->model);
    if (!json_object_get(notes, fingerprint.text))
        json_object_set(notes, fingerprint.text, content);
    bool is_first = json_equal(json_object_get(notes, fingerprint.text), content);
    json_decref(content);
    Hash parts[] = {recipe_model_identity(recipe), recipe->model_content};
    return is_first ? parts[0] : hash_bytes(parts, sizeof parts);
}

bool tasks_find_held_out(TaskList *tasks, Cache *cache, const PictureRecipe *recipe, Failures *failures,
                         Error *error) {
    const ValidateOptions *o = recipe->options;
    bool has_other_work = recipe_prompt_count(recipe) && !o->dump_loss, has_any = false;
    const OutputFolder *why_not = NULL;
    for (OutputFolder *output = tasks->outputs; output < tasks->outputs + tasks->output_count; output++) {
        has_any |= output->is_skipped;
        if (output->is_skipped)
            continue;
        if (!held_out_find(&output->held_out, cache, output->index, o->max_held_out, error)) {
            if (!has_other_work)
                return false;
            failures_add(failures, output->index->folder, error);
            held_out_release(&output->held_out);
        }
        has_any = has_any || (!o->dump_loss && output->index->run && results_index_basis(output->index));
        why_not = output->held_out.why_not ? output : why_not;
        if (!output->held_out.count)
            continue;
        has_any = true;
        output->basis =
            hash_hex(held_out_basis(&output->held_out, cache, model_for_losses(output->index, recipe)));
        json_object_set_new(output->index->record, "basis", json_string(output->basis.text));
    }
    if (has_any || has_other_work)
        return true;
    if (why_not)
        return fail(error, "there are no held-out images to measure %s on: %s", why_not->index->output_dir,
                    why_not->held_out.why_not);
    if (o->dump_loss)
        return fail(error,
                    "cache %s has no held-out images for --dump-loss; give dit-bucket --validation-split",
                    cache_folder(cache));
    return fail(error,
                "cache %s has no validation prompts, and no images held out of the training; give "
                "--validation-prompt TEXT, here or to dit-text-encode, or train after dit-bucket "
                "--validation-split",
                cache_folder(cache));
}

static bool can_open(const char *adapter, Error *error) {
    AdapterFile file = {0};
    bool ok = !adapter || adapter_file_open(adapter, &file, error);
    adapter_file_close(&file);
    return ok;
}

// A lone file that lies in a run is that run's work, whatever --output-dir is.
static bool may_measure(const Task *task, Cache *cache) {
    const char *origin = task->target->origin;
    return !origin || !held_out_is_known_to(&task->output->held_out, cache, origin);
}

static bool list_pictures(Task *task, const PictureRecipe *recipe, Hash identity, Error *error) {
    AUTO_FREE char *own = recipe_needs_trigger(recipe) ? target_trigger(task->target) : NULL;
    if (own && !task->output->trigger && task->target->step >= 0)
        task->output->trigger = string_copy(own);
    const char *trigger = target_path(task->target) ? own : task->output->trigger;
    PictureTarget of = {task->target, identity,
                        trigger ? trigger : cache_setting_string(recipe->cache, CACHE_TRIGGER_WORD)};
    return pictures_missing(recipe, &of, json_object_get(task->entry, "pictures"), &task->pictures, error);
}

static bool add_task(TaskList *tasks, Task task, Cache *cache, const PictureRecipe *recipe, Error *error) {
    const ValidateOptions *o = recipe->options;
    Hash identity;
    if (!target_entry_find(task.output->index, task.target, &task.entry, &identity, error))
        return false;
    const char *basis = results_index_basis(task.output->index);
    bool has_loss = basis && json_object_get(json_object_get(task.entry, "losses"), basis);
    task.output->lacks_loss |= !has_loss;
    bool wants_loss = task.output->held_out.count && (o->dump_loss || (!has_loss && !o->dump));
    task.needs_loss = wants_loss && may_measure(&task, cache);
    bool ok = (o->dump_loss && !o->dump) || list_pictures(&task, recipe, identity, error);
    if (wants_loss && !task.needs_loss &&
        (task.pictures.count || o->dump_loss || !recipe_prompt_count(recipe)))
        log_warning("no validation loss is measured for %s: its run may have trained on the held-out images",
                    target_path(task.target));
    if (o->dump_loss && !task.needs_loss)
        ok = fail(error, "--dump-loss has no images to measure; give a run's folder");
    if (ok && !task.needs_loss && !task.pictures.count)
        return true;
    if (!ok || !can_open(task.target->adapter, error)) {
        pictures_release(&task.pictures);
        return false;
    }
    APPEND(tasks->items, tasks->count, task);
    return true;
}

void tasks_list(TaskList *tasks, const TargetList *targets, Cache *cache, const PictureRecipe *recipe,
                Failures *failures) {
    bool dumps = validate_dumps(recipe->options);
    for (int64_t i = 0; i < (dumps ? 1 : targets->count); i++) {
        Task task = {&targets->items[i], .output = output_of(tasks, &targets->items[i])};
        Error error;
        if ((dumps || !task.output->index->is_busy) && !task.output->is_skipped &&
            !failures_have_target(failures, task.target) && !add_task(tasks, task, cache, recipe, &error))
            failures_add_target(failures, task.target, &error);
    }
}

void tasks_release(TaskList *tasks) {
    for (int64_t i = 0; i < tasks->count; i++)
        pictures_release(&tasks->items[i].pictures);
    for (int i = 0; i < tasks->output_count; i++) {
        free(tasks->outputs[i].trigger);
        results_index_close(tasks->outputs[i].index);
        held_out_release(&tasks->outputs[i].held_out);
    }
    free(tasks->items);
    free(tasks->outputs);
    free(tasks->indexes);
    *tasks = (TaskList){0};
}
