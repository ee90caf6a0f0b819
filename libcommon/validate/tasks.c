#include "validate/tasks.h"

#include "adapters/files/read.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "model_files/contents.h"

// Past the last one if it is not open yet.
static HomeFolder *home_of(const TaskList *tasks, const Target *subject) {
    HomeFolder *home = tasks->homes;
    while (home < tasks->homes + tasks->home_count && !subject_is_at(subject, home->ledger.home))
        home++;
    return home;
}

bool tasks_open_homes(TaskList *tasks, const TargetList *subjects, Error *error) {
    *tasks = (TaskList){.homes = NEW(HomeFolder, subjects->count)};
    for (const Target *s = subjects->items; s < subjects->items + subjects->count; s++)
        if (home_of(tasks, s) == tasks->homes + tasks->home_count &&
            !results_index_open(&tasks->homes[tasks->home_count++].ledger, s->home, error))
            return false;
    return true;
}

int tasks_busy_homes(const TaskList *tasks) {
    int busy = 0;
    for (int i = 0; i < tasks->home_count; i++)
        busy += tasks->homes[i].ledger.is_busy;
    return busy;
}

int tasks_take_turn(TaskList *tasks, int turn, const char **run) {
    json_t *turns = json_object();
    const char *first = NULL;
    for (HomeFolder *home = tasks->homes; home < tasks->homes + tasks->home_count; home++) {
        const char *base =
            json_string_value(json_object_get(results_index_run_settings(&home->ledger), "transformer"));
        if (base && !json_object_get(turns, base))
            json_object_set_new(turns, base, json_integer((json_int_t)json_object_size(turns)));
        home->sits_out = (base ? json_integer_value(json_object_get(turns, base)) : 0) != turn;
        first = first || !base || home->sits_out ? first : home->ledger.home;
    }
    int count = (int)json_object_size(turns);
    *run = count > 1 ? first : *run;
    json_decref(turns);
    return count;
}

bool tasks_identify_model(TaskList *tasks, ModelSource *source, PictureRecipe *recipe, Error *error) {
    int own = 0; // the first home whose notes can be saved
    while (own < tasks->home_count - 1 && tasks->homes[own].ledger.is_busy)
        own++;
    json_t *notes = results_index_notes(&tasks->homes[own].ledger);
    // The trainer has read these weights already.
    json_object_update_missing(notes, json_object_get(tasks->homes[own].ledger.run, RUN_NOTES_KEY));
    return content_of_part(source, "transformer", notes, &recipe->model_content, error) &&
           (!recipe_draws(recipe) || content_of_part(source, "vae", notes, &recipe->vae_content, error));
}

// A fingerprint alone stands for the first content that a ledger met under it. So losses that were stored
// without a content stay on the curve, which matters for checkpoints that have been pruned.
static Hash model_for_losses(ResultsIndex *ledger, const PictureRecipe *recipe) {
    json_t *notes = results_index_notes(ledger), *content = json_string(hash_hex(recipe->model_content).text);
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
    const HomeFolder *why_not = NULL;
    for (HomeFolder *home = tasks->homes; home < tasks->homes + tasks->home_count; home++) {
        has_any |= home->sits_out;
        if (home->sits_out)
            continue;
        if (!held_out_find(&home->held_out, cache, &home->ledger, o->max_held_out, error)) {
            if (!has_other_work)
                return false;
            failures_add(failures, home->ledger.folder, error);
            held_out_release(&home->held_out);
        }
        has_any = has_any || (!o->dump_loss && home->ledger.run && results_index_basis(&home->ledger));
        why_not = home->held_out.why_not ? home : why_not;
        if (!home->held_out.count)
            continue;
        has_any = true;
        home->basis =
            hash_hex(held_out_basis(&home->held_out, cache, model_for_losses(&home->ledger, recipe)));
        json_object_set_new(home->ledger.record, "basis", json_string(home->basis.text));
    }
    if (has_any || has_other_work)
        return true;
    if (why_not)
        return fail(error, "there are no held-out images to measure %s on: %s", why_not->ledger.home,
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
    const char *origin = task->subject->origin;
    return !origin || !held_out_is_known_to(&task->home->held_out, cache, origin);
}

static bool list_pictures(Task *task, const PictureRecipe *recipe, Hash identity, Error *error) {
    char *own = recipe_needs_trigger(recipe) ? subject_trigger(task->subject) : NULL;
    if (own && !task->home->trigger && task->subject->step >= 0)
        task->home->trigger = string_copy(own);
    const char *trigger = subject_path(task->subject) ? own : task->home->trigger;
    PictureSubject of = {task->subject, identity,
                         trigger ? trigger : cache_setting_string(recipe->cache, CACHE_TRIGGER_WORD)};
    bool ok = pictures_missing(recipe, &of, json_object_get(task->entry, "pictures"), &task->pictures, error);
    free(own);
    return ok;
}

static bool add_task(TaskList *tasks, Task task, Cache *cache, const PictureRecipe *recipe, Error *error) {
    const ValidateOptions *o = recipe->options;
    Hash identity;
    if (!results_index_enter(&task.home->ledger, task.subject, &task.entry, &identity, error))
        return false;
    const char *basis = results_index_basis(&task.home->ledger);
    bool has_loss = basis && json_object_get(json_object_get(task.entry, "losses"), basis);
    task.home->lacks_loss |= !has_loss;
    bool wants_loss = task.home->held_out.count && (o->dump_loss || (!has_loss && !o->dump));
    task.needs_loss = wants_loss && may_measure(&task, cache);
    bool ok = (o->dump_loss && !o->dump) || list_pictures(&task, recipe, identity, error);
    if (wants_loss && !task.needs_loss &&
        (task.pictures.count || o->dump_loss || !recipe_prompt_count(recipe)))
        log_warning("no validation loss is measured for %s: its run may have trained on the held-out images",
                    subject_path(task.subject));
    if (o->dump_loss && !task.needs_loss)
        ok = fail(error, "--dump-loss has no images to measure; give a run's folder");
    if (ok && !task.needs_loss && !task.pictures.count)
        return true;
    if (!ok || !can_open(task.subject->adapter, error)) {
        pictures_release(&task.pictures);
        return false;
    }
    APPEND(tasks->items, tasks->count, task);
    return true;
}

void tasks_list(TaskList *tasks, const TargetList *subjects, Cache *cache, const PictureRecipe *recipe,
                Failures *failures) {
    bool dumps = validate_dumps(recipe->options);
    for (int64_t i = 0; i < (dumps ? 1 : subjects->count); i++) {
        Task task = {&subjects->items[i], .home = home_of(tasks, &subjects->items[i])};
        Error error;
        if ((dumps || !task.home->ledger.is_busy) && !task.home->sits_out &&
            !failures_have_subject(failures, task.subject) && !add_task(tasks, task, cache, recipe, &error))
            failures_add_subject(failures, task.subject, &error);
    }
}

void tasks_release(TaskList *tasks) {
    for (int64_t i = 0; i < tasks->count; i++)
        pictures_release(&tasks->items[i].pictures);
    for (int i = 0; i < tasks->home_count; i++) {
        free(tasks->homes[i].trigger);
        results_index_close(&tasks->homes[i].ledger);
        held_out_release(&tasks->homes[i].held_out);
    }
    free(tasks->items);
    free(tasks->homes);
    *tasks = (TaskList){0};
}
