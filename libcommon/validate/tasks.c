#include "validate/tasks.h"

#include "adapters/files/read.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "model_files/contents.h"
#include "validate/target_entry.h"

// Returns the next unused slot if the target's folder is not open yet.
static OutputFolder *output_of(const TaskList *tasks, const Target *target) {
    OutputFolder *output = tasks->outputs;
    while (output < tasks->outputs + tasks->output_count && !target_is_at(target, output->index->output_dir))
        output++;
    return output;
}

bool tasks_open_outputs(TaskList *tasks, Error *error) {
    const TargetList *targets = tasks->targets;
    tasks->outputs = NEW(OutputFolder, targets->count);
    tasks->indexes = NEW(ResultsIndex, targets->count);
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
        busy += tasks->indexes[i].is_busy;
    return busy;
}

int tasks_select_group(TaskList *tasks, int group, const char **run) {
    json_auto_t *groups = json_object();
    const char *first = NULL;
    for (OutputFolder *output = tasks->outputs; output < tasks->outputs + tasks->output_count; output++) {
        const char *base = results_index_base_model(output->index);
        if (base && !json_object_get(groups, base))
            json_object_set_new(groups, base, json_integer((json_int_t)json_object_size(groups)));
        output->is_skipped = (base ? json_get_int(groups, base) : 0) != group;
        first = first || !base || output->is_skipped ? first : output->index->output_dir;
    }
    int count = (int)json_object_size(groups);
    *run = count > 1 ? first : *run;
    return count;
}

// The index caches the hash, so the weights are read only once.
static bool hash_part(TaskList *tasks, const char *part, Hash *content, Error *error) {
    ResultsIndex *index =
        tasks->indexes; // the first that is not locked by another process, and so can be saved
    while (index < tasks->indexes + tasks->output_count - 1 && index->is_busy)
        index++;
    json_t *notes = results_index_notes(index);
    // The trainer has hashed these weights already.
    json_object_update_missing(notes, json_object_get(index->run, RUN_NOTES_KEY));
    return content_of_part(tasks->setup->source, part, notes, content, error);
}

// The base model's part of a loss basis. The first weights that an index sees with a given fingerprint are
// identified without their content hash, so that losses which were stored without one stay on the curve:
// those of pruned checkpoints could not be measured again.
static Hash model_for_losses(ResultsIndex *index, const Setup *setup) {
    json_t *notes = results_index_notes(index);
    json_auto_t *content = json_string(hash_hex(setup->model_content).text);
    HashText fingerprint = hash_hex(setup->fingerprint);
    if (!json_object_get(notes, fingerprint.text))
        json_object_set(notes, fingerprint.text, content);
    Hash parts[] = {model_identity(setup), setup->model_content};
    return json_equal(json_object_get(notes, fingerprint.text), content) ? parts[0]
                                                                         : hash_bytes(parts, sizeof parts);
}

static bool find_held_out(TaskList *tasks, Error *error) {
    const ValidateOptions *o = tasks->setup->options;
    Cache *cache = tasks->setup->cache;
    bool has_other_work = tasks->setup->prompt_count && !o->dump_loss, has_any = false;
    const OutputFolder *why_not = NULL;
    for (OutputFolder *output = tasks->outputs; output < tasks->outputs + tasks->output_count; output++) {
        has_any |= output->is_skipped;
        if (output->is_skipped)
            continue;
        if (!held_out_find(&output->held_out, cache, output->index, o->max_held_out, error)) {
            if (!has_other_work)
                return false;
            failures_add(tasks->failures, output->index->folder, error);
            output->held_out.count = 0;
        } else if (!pairs_find(&output->pairs, tasks->setup, output->index, &output->held_out, error) ||
                   (output->pairs.count && !setup_allow_pairs(tasks->setup, error))) {
            return false;
        }
        has_any |= output->pairs.count && !o->dump_loss;
        // The curve stays that of the run's own model.
        if (output->held_out.count && !o->dump_loss && setup_previews_run(tasks->setup, output->index)) {
            output->held_out.count = 0;
            output->held_out.why_not = "--model is a distilled one, whose loss says nothing of the training";
        }
        has_any = has_any || (!o->dump_loss && output->index->run && results_index_basis(output->index));
        why_not = output->held_out.why_not ? output : why_not;
        if (!output->held_out.count)
            continue;
        has_any = true;
        output->basis =
            hash_hex(held_out_basis(&output->held_out, cache, model_for_losses(output->index, tasks->setup)));
        json_object_set_new(output->index->record, "basis", json_string(output->basis.text));
    }
    if (o->dump && !tasks->setup->draws)
        return fail(error, "cache %s has no validation prompts for --dump; give --validation-prompt TEXT",
                    o->common.cache);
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

static bool can_open(const char *adapter, const Family *family, Error *error) {
    AdapterFile file = {0};
    bool ok = !adapter || adapter_file_open(adapter, family, &file, error);
    adapter_file_close(&file);
    return ok;
}

static bool list_pictures(Task *task, const Setup *setup, Hash identity, Error *error) {
    AUTO_FREE char *own = pictures_need_trigger(setup) ? target_trigger(task->target) : NULL;
    if (own && !task->output->trigger && task->target->step >= 0)
        task->output->trigger = string_copy(own);
    const char *trigger = target_path(task->target) ? own : task->output->trigger;
    AUTO_FREE char *label = setup_model_label(setup, task->output->index);
    return pictures_missing(setup, &task->output->pairs, label, task->target, identity,
                            trigger ? trigger : cache_setting_string(setup->cache, CACHE_TRIGGER_WORD),
                            json_object_get(task->entry, "pictures"), &task->pictures, error);
}

// Works out what the task's target lacks.
static bool find_work(Task *task, const Setup *setup, Error *error) {
    const ValidateOptions *o = setup->options;
    const Target *target = task->target;
    OutputFolder *output = task->output;
    Hash identity;
    if (!target_entry_find(output->index, target, setup->config.family, &task->entry, &identity, error))
        return false;
    bool has_loss = results_index_loss(output->index, task->entry);
    output->lacks_loss |= !has_loss;
    bool wants_loss = output->held_out.count && (o->dump_loss || (!has_loss && !o->dump));
    // A lone file that lies in a run's folder was trained by that run, whatever --output-dir is.
    task->needs_loss =
        wants_loss &&
        !(target->origin && held_out_was_trained_by(&output->held_out, setup->cache, target->origin));
    bool ok = !setup->draws || list_pictures(task, setup, identity, error);
    if (wants_loss && !task->needs_loss && (task->pictures.count || o->dump_loss || !setup->prompt_count))
        log_warning("no validation loss is measured for %s: its run may have trained on the held-out images",
                    target_path(target));
    if (o->dump_loss && !task->needs_loss)
        return fail(error, "--dump-loss has no images to measure; give a run's folder");
    return ok;
}

bool tasks_list(TaskList *tasks, Error *error) {
    Setup *setup = tasks->setup;
    if (!hash_part(tasks, "transformer", &setup->model_content, error) || !find_held_out(tasks, error) ||
        (setup->draws && !hash_part(tasks, "vae", &setup->vae_content, error)))
        return false;
    bool dumps = validate_dumps(tasks->setup->options);
    for (int64_t i = 0; i < (dumps ? 1 : tasks->targets->count); i++) {
        const Target *target = &tasks->targets->items[i];
        Task task = {target, .output = output_of(tasks, target)};
        if ((task.output->index->is_busy && !dumps) || task.output->is_skipped ||
            failures_have_target(tasks->failures, target))
            continue;
        if (target->model && setup_previews_run(tasks->setup, task.output->index))
            return fail_usage(error,
                              "%s is a full fine-tune, with a transformer of its own, so it cannot be "
                              "previewed on %s; give --model the one that it was trained from",
                              target->output_dir, model_source_name(tasks->setup->source));
        Error fault;
        bool ok = find_work(&task, tasks->setup, &fault);
        bool has_work = task.needs_loss || task.pictures.count;
        if (!ok || (has_work && !can_open(target->adapter, tasks->setup->config.family, &fault))) {
            failures_add_target(tasks->failures, target, &fault);
        } else if (has_work) {
            APPEND(tasks->items, tasks->count, task);
            continue;
        }
        pictures_release(&task.pictures);
    }
    return true;
}

void tasks_release(TaskList *tasks) {
    for (int64_t i = 0; i < tasks->count; i++)
        pictures_release(&tasks->items[i].pictures);
    for (int i = 0; i < tasks->output_count; i++) {
        free(tasks->outputs[i].trigger);
        results_index_close(tasks->outputs[i].index);
        pairs_release(&tasks->outputs[i].pairs);
        held_out_release(&tasks->outputs[i].held_out);
    }
    free(tasks->items);
    free(tasks->outputs);
    free(tasks->indexes);
}
