#include "train/train.h"

#include "base/memory.h"
#include "cli/tool.h"
#include "ranks/ranks.h"
#include "train/output/folder_check.h"
#include "train/output/inherit.h"
#include "train/run_mix.h"
#include "train/worker_ranks.h"

static bool print_plan(Trainer *t, Error *error) {
    const TrainOptions *o = t->options;
    const Runtime *runtime = t->model.runtime;
    const StepGraphs *graphs = &t->graphs;
    if (!trainer_plan(t, (JobNeeds){0, folder_bytes_to_write(&t->model, 0), o->output_dir, 0}, error))
        return false;
    RunMix mix = run_mix(graphs, runtime_needs_lockstep(runtime, graphs->largest), o->total_steps);
    bool ok = runtime_print_plan(runtime, graphs->largest, step_pass_count(&graphs->spec),
                                 graphs->spec.micro_batch, &mix, o->common.json, error);
    free(mix.parts);
    return ok;
}

static bool do_job(Trainer *t, Error *error) {
    const TrainOptions *o = t->options;
    if (o->runtime.plan)
        return print_plan(t, error);
    if (o->benchmark)
        return train_benchmark(t, error);
    if (o->dump_step)
        return train_dump_step(t, error);
    return (ranks_is_first() ? train_run : worker_rank_run)(t, error);
}

static bool join_ranks(TrainOptions *options, Error *error) {
    RuntimeOptions *runtime = &options->runtime;
    ranks_set_timeout(options->rank_timeout_seconds);
    if (!ranks_join(error))
        return false;
    options->recipe.ranks = runtime->gpus ? runtime->gpus : ranks_place()->count;
    runtime->gpus = runtime->gpu ? options->recipe.ranks : runtime->gpus;
    runtime->joins_ranks = true;
    return true;
}

bool train_main(TrainOptions *options, Options *parsed, Error *error) {
    tool_catch_save_signals(); // first, since either would kill a trainer that is still opening its files
    options->parsed = parsed;
    if (!join_ranks(options, error) || !inherit_run_options(options, parsed, error))
        return false;
    recipe_default_learning_rate(&options->recipe, parsed);
    if (!train_options_check(options, error))
        return false;
    Trainer trainer;
    bool ok = trainer_open(&trainer, options, error) && do_job(&trainer, error) && ranks_meet(error);
    // Now, because closing waits for the device, which may be waiting for the other ranks.
    if (!ok)
        ranks_report_failure(error);
    trainer_close(&trainer);
    return ok;
}
