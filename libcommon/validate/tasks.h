// What is not yet done: for each subject, its loss and its pictures.
#pragma once

#include "validate/failures.h"
#include "validate/held_out.h"
#include "validate/pictures.h"
#include "validate/results_index.h"

// A folder that results go to.
typedef struct {
    ResultsIndex ledger;
    HeldOut held_out;
    HashText basis;
    char *trigger;   // its newest subject's, for the base model; or NULL
    bool lacks_loss; // one of its subjects has no point on the curve
    bool sits_out;   // it has another base model, and so another turn
} HomeFolder;

typedef struct {
    const Target *subject;
    HomeFolder *home;
    json_t *entry; // in the home's ledger
    bool needs_loss;
    PictureList pictures;
} Task;

typedef struct {
    HomeFolder *homes;
    int home_count;
    Task *items;
    int64_t count;
} TaskList;

// Opens the subjects' homes, and so locks them. Release the list even after a failure.
bool tasks_open_homes(TaskList *tasks, const TargetList *subjects, Error *error);
int tasks_busy_homes(const TaskList *tasks);

// Runs take turns, one for each base model; a home that is no run joins the first. Returns the number of
// models, and if there are several, sets `*run` to the folder of a run whose turn this is.
int tasks_take_turn(TaskList *tasks, int turn, const char **run);

// Fills the recipe's contents, with the notes of the homes.
bool tasks_identify_model(TaskList *tasks, ModelSource *source, PictureRecipe *recipe, Error *error);

// Finds each home's held-out images. Fails if they are all there is to do, and there are none.
bool tasks_find_held_out(TaskList *tasks, Cache *cache, const PictureRecipe *recipe, Failures *failures,
                         Error *error);

// In the subjects' order. One that cannot be read joins the failures, and one that is among them is left out.
void tasks_list(TaskList *tasks, const TargetList *subjects, Cache *cache, const PictureRecipe *recipe,
                Failures *failures);
void tasks_release(TaskList *tasks);
