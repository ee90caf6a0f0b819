#include "commands/tools.h"
#include "ranks/ranks.h"
#include "train/train.h"

static bool run(void *settings, Options *options, Error *error) {
    return train_main(settings, options, error);
}

int main(int argc, char **argv) {
    return ranks_main(&train_tool, argc, argv, &(TrainOptions){0}, run);
}
