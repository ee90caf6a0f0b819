#include "checkpoint/output.h"

#include "base/files.h"
#include "base/inputs.h"
#include "base/memory.h"
#include "checkpoint/run_folder.h"
#include "cli/tool.h"
#include "models/family.h"

#include <sys/stat.h>

static const char *const kind_names[] = {
    [FILE_OTHER] = "a file of another kind", [FILE_ADAPTER] = "an adapter",
    [FILE_TRANSFORMER] = "a model",          [FILE_DUMP] = "a dump",
    [FILE_SAMPLE] = "an exported sample",    [FILE_OF_CHECKPOINT] = "part of a checkpoint"};

static bool mentions_any(const TensorFiles *files, const char *const *texts) {
    while (*texts && !tensor_files_mention(files, *texts))
        texts++;
    return *texts;
}

// Of any family, under diffusers' names or its single file's. A language model's blocks may be called the
// same, so one of their layers has to be there too.
static bool has_transformer_blocks(const TensorFiles *files) {
    for (const Family *const *family = families; *family; family++)
        for (const LayerGroup *group = (*family)->naming->groups; group->rows; group++)
            for (const LayerRow *row = group->rows; row->original; row++)
                if (mentions_any(files, (const char *[]){group->original, group->diffusers, NULL}) &&
                    mentions_any(files, (const char *[]){row->original, row->parts[0], NULL}))
                    return true;
    return false;
}

static bool has_text_tensor(const TensorFiles *files) {
    for (const Family *const *family = families; *family; family++)
        if (tensor_files_find(files, (*family)->text[0].name))
            return true;
    return false;
}

static FileKind kind_of_tensors(const TensorFiles *files) {
    static const char *const adapter[] = {"lora", "lokr_", "hada_", NULL};
    static const char *const other_parts[] = {"encoder", "decoder.", "down_blocks.", "input_blocks.", NULL};
    // First, since a step's dump holds the gradients of an adapter or a model.
    if (tensor_files_find(files, "noise") || tensor_files_find(files, "by_sigma"))
        return FILE_DUMP;
    if (tensor_files_metadata(files, "caption") &&
        (tensor_files_find(files, "latent_mean") || has_text_tensor(files)))
        return FILE_SAMPLE;
    // An optimizer's state is named after the weights that it serves.
    if (tensor_files_mention(files, "exp_avg"))
        return FILE_OTHER;
    if (mentions_any(files, adapter))
        return FILE_ADAPTER;
    return has_transformer_blocks(files) && !mentions_any(files, other_parts) ? FILE_TRANSFORMER : FILE_OTHER;
}

FileKind file_kind(const char *path) {
    // A checkpoint's weights lie in its folder, or one below.
    AUTO_FREE char *folder = path_directory(path);
    if (directory_has(folder, CHECKPOINT_RECORD_FILE) || directory_has(folder, "../" CHECKPOINT_RECORD_FILE))
        return FILE_OF_CHECKPOINT;
    TensorFiles *files = NULL;
    Error unread;
    FileKind kind = tensor_files_open(path, &files, &unread) ? kind_of_tensors(files) : FILE_OTHER;
    tensor_files_close(files);
    return kind;
}

static bool refuse_input(const char *path, Error *error) {
    return fail_usage(error, "%s is an input of this command, and is not replaced; name another output",
                      path);
}

bool output_check_own(const char *path, bool is_own, Error *error) {
    struct stat status;
    if (stat(path, &status) != 0)
        return true;
    if (inputs_include(path) || (!is_own && inputs_surround(path)))
        return refuse_input(path, error);
    if (!S_ISREG(status.st_mode))
        return fail_usage(error, "cannot write %s: it is not a regular file; choose another name", path);
    // An empty file, as mktemp makes, has nothing to lose.
    return is_own || status.st_size == 0 || tool_may_overwrite() ||
           fail_usage(error, "%s is %s, and is not replaced; name another output, or add --overwrite", path,
                      kind_names[file_kind(path)]);
}

bool output_check(const char *path, FileKind kind, Error *error) {
    // In a folder that is read, an adapter or a model is part of the input. No tool reads the other kinds.
    if ((kind == FILE_ADAPTER || kind == FILE_TRANSFORMER) && inputs_surround(path))
        return refuse_input(path, error);
    return output_check_own(path, kind != FILE_OTHER && file_kind(path) == kind, error);
}

bool output_check_folder(const char *path, Error *error) {
    if (inputs_include(path))
        return fail_usage(error, "%s is an input of this command; name another folder to write into", path);
    return !path_exists(path) || path_is_directory(path) ||
           fail_usage(error, "%s is a file; name a folder to write into", path);
}
