// The work that is left: for each target, its loss and its pictures.
#pragma once

#include "report/results_index.h"
#include "validate/failures.h"
#include "validate/held_out.h"
#include "validate/pictures.h"

// A folder that results go to.
typedef struct {
    ResultsIndex *index;
    HeldOut held_out;
    Pairs pairs;
    HashText basis;  // of the losses that are measured now; see report/results_index.h
    char *trigger;   // the trigger word of its newest target, which the base model's pictures use; or NULL
    bool lacks_loss; // one of its targets has no loss yet
    bool is_skipped; // its run belongs to another group: see tasks_select_group
} OutputFolder;

typedef struct {
    const Target *target;
    OutputFolder *output;
    json_t *entry; // in the folder's index
    bool needs_loss;
    PictureList pictures;
} Task;

typedef struct {
    Setup *setup;
    const TargetList *targets;
    Failures *failures;
    OutputFolder *outputs;
    ResultsIndex *indexes; // for each output folder
    int output_count;
    Task *items;
    int64_t count;
} TaskList;

// Opens the targets' output folders, and so locks them. The list starts with only its first three fields set.
// Release it even after a failure.
bool tasks_open_outputs(TaskList *tasks, Error *error);
int tasks_busy_outputs(const TaskList *tasks);

// Runs are validated in groups, one for each base model, and a folder that is no run joins the first. Selects
// group number `group`, and returns the number of groups. If there are several, sets `*run` to a run of this
// one.
int tasks_select_group(TaskList *tasks, int group, const char **run);

// Hashes the model, finds each folder's held-out images and pairs, and lists the tasks in the targets' order.
// A target that cannot be read joins the failures, and one that has failed before is left out. Fails if there
// are no prompts, pairs or held-out images.
bool tasks_list(TaskList *tasks, Error *error);
void tasks_release(TaskList *tasks);
