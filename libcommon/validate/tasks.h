// What is not yet done: for each target, its loss and its pictures.
#pragma once

#include "report/results_index.h"
#include "validate/failures.h"
#include "validate/held_out.h"
#include "validate/pictures.h"

// A folder that results go to.
typedef struct {
    ResultsIndex *index;
    HeldOut held_out;
    HashText basis;
    char *trigger;   // its newest target's, for the base model; or NULL
    bool lacks_loss; // one of its targets has no point on the curve
    bool is_skipped; // its run has another base model than the one that is loaded
} OutputFolder;

typedef struct {
    const Target *target;
    OutputFolder *output;
    json_t *entry; // in the folder's index
    bool needs_loss;
    PictureList pictures;
} Task;

typedef struct {
    OutputFolder *outputs;
    ResultsIndex *indexes; // of each
    int output_count;
    Task *items;
    int64_t count;
} TaskList;

// Opens the targets' output folders, and so locks them. Release the list even after a failure.
bool tasks_open_outputs(TaskList *tasks, const TargetList *targets, Error *error);
int tasks_busy_outputs(const TaskList *tasks);

// Runs are validated in groups, one for each base model, and a folder that is no run joins the first. Selects
// group number `group`, and returns the number of groups. If there are several, sets `*run` to a run of this
// one.
int tasks_select_group(TaskList *tasks, int group, const char **run);

// Hashes the model's and the VAE's weights into the recipe, unless an index has noted those hashes.
bool tasks_identify_model(TaskList *tasks, ModelSource *source, PictureRecipe *recipe, Error *error);

// Finds each folder's held-out images. Fails if they are all there is to do, and there are none.
bool tasks_find_held_out(TaskList *tasks, Cache *cache, const PictureRecipe *recipe, Failures *failures,
                         Error *error);

// In the targets' order. One that cannot be read joins the failures, and one that is among them is left out.
void tasks_list(TaskList *tasks, const TargetList *targets, Cache *cache, const PictureRecipe *recipe,
                Failures *failures);
void tasks_release(TaskList *tasks);
