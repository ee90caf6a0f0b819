#include "validate/round.h"

#include "base/files.h"
#include "base/inputs.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/progress.h"
#include "checkpoint/output.h"
#include "checkpoint/run_folder.h"
#include "cli/tool.h"
#include "validate/prompts.h"
#include "validate/remarks.h"
#include "validate/renderer.h"
#include "validate/report.h"
#include "validate/tasks.h"

#include <malloc.h>
#include <math.h>

typedef struct {
    const ValidateOptions *options;
    RoundOutcome *outcome;
    Setup setup;
    TaskList tasks;
    int turn, turn_count;
    Renderer renderer;
    int64_t passes; // of all tasks; a sampler's step counts as one
    Progress progress;
    double loaded_scale;       // NaN until the task's weights are in place
    bool is_subject_at_fault;  // for the last failure
    int64_t unreported_pixels; // rendered or measured since the reports were written
} Round;

// The reports grow with the run, so rewriting them after each step would take quadratic bytes. They are
// rewritten once this much work has been done for each of their bytes, which at real sizes is every step.
enum { PIXELS_A_REPORTED_BYTE = 8 };

static bool encode_prompts(const Round *r, Error *error) {
    StringList texts = {0};
    for (const Task *task = r->tasks.items; task < r->tasks.items + r->tasks.count; task++) {
        for (const Picture *p = task->pictures.items; p < task->pictures.items + task->pictures.count; p++) {
            APPEND(texts.items, texts.count, p->prompt);
            if (p->negative_prompt)
                APPEND(texts.items, texts.count, p->negative_prompt);
        }
    }
    bool ok = require_encoded(r->options, r->setup.cache, &texts, error);
    free(texts.items);
    return ok;
}

static bool open_renderer(Round *r, Error *error) {
    RendererNeeds needs = {0};
    for (const Task *task = r->tasks.items; task < r->tasks.items + r->tasks.count; task++) {
        for (int64_t i = 0; i < task->pictures.count; i++) {
            renderer_needs_picture(&needs, &task->pictures.items[i].sampler);
            r->passes += task->pictures.items[i].sampler.steps;
        }
        renderer_needs_add(&needs, task->subject);
        if (task->needs_loss)
            APPEND(needs.held_out, needs.held_out_count, &task->home->held_out);
        r->passes += task->needs_loss ? task->home->held_out.count * LOSS_LEVELS : 0;
    }
    bool ok = renderer_open(&r->renderer, &r->setup, &needs, error);
    renderer_needs_release(&needs);
    return ok;
}

static bool after_pass(void *context, Error *error) {
    Round *r = context;
    progress_update(&r->progress, r->progress.done + 1, NULL);
    return !tool_stop_requested() || fail_try_again(error, STOPPED_MESSAGE);
}

// Notes that a failure need not keep the other subjects from their turn. A signal, or a lack of memory, does.
static bool blame_subject(Round *r, const Target *subject, Error *error) {
    const char *path = subject_path(subject);
    r->is_subject_at_fault = error->status == STATUS_FAILED;
    if (r->is_subject_at_fault && path && !strstr(error->message, path))
        error_prefix(error, "%s", path);
    return false;
}

static bool load(Round *r, const Target *subject, double scale, Error *error) {
    if (scale == r->loaded_scale)
        return true;
    if (isnan(r->loaded_scale) && !renderer_choose(&r->renderer, subject->model, subject->adapter, error))
        return blame_subject(r, subject, error);
    if (!renderer_start(&r->renderer, error))
        return false;
    if (!renderer_load_adapter(&r->renderer, scale, error))
        return blame_subject(r, subject, error);
    r->loaded_scale = scale;
    // Only now, so that loading the model does not count in the rate.
    if (!r->progress.label)
        r->progress = progress_start("validating", "steps", 0, r->passes);
    return true;
}

static bool measure(Round *r, const Task *task, Error *error) {
    const Target *subject = task->subject;
    const HeldOut *held = &task->home->held_out;
    Loss loss;
    if (!load(r, subject, 1, error))
        return false;
    if (!loss_measure(&r->renderer.meter, r->setup.cache, held, after_pass, r, &loss, error))
        return blame_subject(r, subject, error);
    for (int64_t i = 0; i < held->count; i++)
        r->unreported_pixels += (int64_t)held->samples[i].bucket_width * held->samples[i].bucket_height;
    json_t *levels = json_array();
    for (int level = 0; level < LOSS_LEVELS; level++)
        json_array_append_new(levels, json_real(loss.by_level[level]));
    json_object_set_new(json_object_get(task->entry, "losses"), task->home->basis.text,
                        json_pack("{s:f, s:o, s:I}", "loss", loss.mean, "by_sigma", levels, "images",
                                  (json_int_t)held->count));
    log_note("%s: validation loss %.5f", subject_path(subject) ? subject_path(subject) : "the base model",
             loss.mean);
    const char *dump = r->options->dump_loss;
    return !dump || loss_write_dump(&r->renderer.meter, held, &loss, dump, error);
}

static bool draw(Round *r, const Target *subject, const Picture *picture, Error *error) {
    const char *dump = r->options->dump;
    if (!dump && path_exists(picture->path))
        return true;
    if (!load(r, subject, picture->scale, error))
        return false;
    if (!renderer_draw(&r->renderer, picture, after_pass, r, error))
        return blame_subject(r, subject, error);
    if ((dump && !renderer_write_dump(&r->renderer, dump, error)) ||
        !directory_create(subject->pictures, error) ||
        !renderer_write_png(&r->renderer, picture->path, error))
        return false;
    r->unreported_pixels += picture->sampler.width_px * picture->sampler.height_px;
    log_result(json_pack("{s:o, s:o, s:o, s:o, s:f, s:I, s:b}", "path", json_text(picture->path), "adapter",
                         json_text(subject_path(subject)), "step",
                         subject->step < 0 ? json_null() : json_integer(subject->step), "prompt",
                         json_text(picture->prompt), "lora_scale", picture->scale, "seed",
                         (json_int_t)picture->seed, "ema", subject->is_average),
               "%s", picture->path);
    return true;
}

static bool perform(Round *r, const Task *task, Error *error) {
    ResultsIndex *ledger = &task->home->ledger;
    r->loaded_scale = NAN;
    // A folder is made only for an adapter that is known to load.
    if (!load(r, task->subject, task->needs_loss ? 1 : task->pictures.items[0].scale, error) ||
        !results_index_hold(ledger, error))
        return false;
    if (ledger->is_busy && !validate_dumps(r->options))
        return true;
    if (task->needs_loss && !measure(r, task, error))
        return false;
    for (int64_t i = 0; i < task->pictures.count; i++)
        if (!draw(r, task->subject, &task->pictures.items[i], error))
            return false;
    r->outcome->did_work = true;
    return true;
}

static void warn_of_other_model(const Round *r, const ResultsIndex *ledger) {
    const char *trained_on =
        json_string_value(json_object_get(results_index_run_settings(ledger), "transformer"));
    if (trained_on && strcmp(trained_on, hash_hex(r->setup.recipe.model).text) != 0)
        log_warning("%s was trained on another transformer than that of %s; --model chooses it", ledger->home,
                    model_source_name(r->setup.source));
}

static bool perform_all(Round *r, Error *error) {
    if (!encode_prompts(r, error) || !open_renderer(r, error))
        return false;
    int64_t report_bytes = 0;
    tool_catch_stop_signals();
    for (const Task *task = r->tasks.items; task < r->tasks.items + r->tasks.count; task++) {
        if (task->subject->step >= 0 && (task == r->tasks.items || task[-1].home != task->home))
            warn_of_other_model(r, &task->home->ledger);
        r->is_subject_at_fault = false;
        if (!perform(r, task, error)) {
            if (!r->is_subject_at_fault)
                return false;
            failures_add_subject(&r->outcome->failures, task->subject, error);
        }
        if (r->unreported_pixels < report_bytes * PIXELS_A_REPORTED_BYTE)
            continue;
        r->unreported_pixels = 0;
        if (!report_publish(r->tasks.homes, r->tasks.home_count, &report_bytes, error))
            return false;
    }
    return true;
}

// The model's files are inputs by now.
static bool check_dumps(const ValidateOptions *o, const Target *subject, Error *error) {
    AdapterFile adapter = {0};
    Error reported_later;
    if (subject->adapter && adapter_file_open(subject->adapter, &adapter, &reported_later))
        inputs_add(adapter.config_path);
    adapter_file_close(&adapter);
    inputs_add(o->common.cache);
    inputs_add(subject_path(subject));
    inputs_add(folder_is_run(subject->home) ? subject->home : NULL);
    return (!o->dump || output_check(o->dump, FILE_DUMP, error)) &&
           (!o->dump_loss || output_check(o->dump_loss, FILE_DUMP, error));
}

static bool work(Round *r, const Options *parsed, const TargetList *subjects, Error *error) {
    const ValidateOptions *o = r->options;
    if (!tasks_open_homes(&r->tasks, subjects, error))
        return false;
    if (tasks_busy_homes(&r->tasks) == r->tasks.home_count && !validate_dumps(o))
        return true;
    const char *run = targets_first_run(subjects);
    r->turn_count = o->model.model ? 1 : tasks_take_turn(&r->tasks, r->turn, &run);
    if (!setup_open(&r->setup, o, parsed, run, error) ||
        !tasks_identify_model(&r->tasks, r->setup.source, &r->setup.recipe, error) ||
        (validate_dumps(o) && !check_dumps(o, subjects->items, error)))
        return false;
    if (o->dump && !recipe_prompt_count(&r->setup.recipe))
        return fail(error, "cache %s has no validation prompts for --dump; give --validation-prompt TEXT",
                    o->common.cache);
    if (!tasks_find_held_out(&r->tasks, r->setup.cache, &r->setup.recipe, &r->outcome->failures, error))
        return false;
    tasks_list(&r->tasks, subjects, r->setup.cache, &r->setup.recipe, &r->outcome->failures);
    bool *has_spoken = r->tasks.count ? &r->outcome->has_spoken_at_work : &r->outcome->has_spoken_idle;
    if (!*has_spoken && !r->outcome->has_spoken_at_work)
        remarks_print(&r->setup, parsed, subjects, &r->tasks);
    *has_spoken = true;
    bool ok = !r->tasks.count || perform_all(r, error);
    progress_finish(&r->progress);
    // Also when idle or short of memory, since the training curve grows meanwhile.
    Error later;
    int64_t bytes;
    ok = report_publish(r->tasks.homes, r->tasks.home_count, &bytes, ok ? error : &later) && ok;
    if (ok && r->outcome->did_work && r->turn + 1 >= r->turn_count)
        report_name_pages(r->tasks.homes, r->tasks.home_count);
    return ok;
}

bool round_run(const ValidateOptions *options, const Options *parsed, const TargetList *subjects,
               RoundOutcome *outcome, Error *error) {
    outcome->did_work = outcome->met_another_copy = false;
    bool ok = true;
    for (int turn = 0, turn_count = 1; ok && turn < turn_count; turn++) {
        Round r = {options, .outcome = outcome, .turn = turn};
        ok = work(&r, parsed, subjects, error);
        turn_count = r.turn_count;
        // A model that cannot be used does not keep the others from their turn.
        if (!ok && turn_count > 1 && error->status == STATUS_FAILED) {
            failures_add(&outcome->failures, error->message, error);
            ok = true;
        }
        outcome->met_another_copy |= tasks_busy_homes(&r.tasks) > 0;
        renderer_close(&r.renderer);
        setup_close(&r.setup);
        tasks_release(&r.tasks);
        malloc_trim(0); // what stayed resident would count against the next budget
    }
    return ok;
}
