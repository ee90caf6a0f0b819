// Reading and writing safetensors files.
//
//     TensorFiles *files;
//     const TensorInfo *tensor;
//     tensor_files_open(path, &files, error);
//     tensor_files_require(files, "x_embedder.weight", 2, (int64_t[]){3072, 64}, &tensor, error);
//     tensor_read(tensor, 0, tensor->count, values, DTYPE_F32, error);
//     tensor_files_close(files);
//
// Opening reads and checks the headers only. After that, any thread may look up and read.
#pragma once

#include "base/dtype.h"
#include "base/error.h"
#include "base/fp8.h"
#include "base/hash.h"

#include <jansson.h>

enum { TENSOR_MAX_RANK = 8 };

// Where the scales of an NVFP4 matrix's blocks are. See nvfp4.h.
typedef struct {
    const char *path;
    int fd;
    int64_t offset, bytes; // no bytes for any other tensor
    int64_t first_row;     // of a view, in the stored matrix
} BlockScales;

// Lasts as long as its TensorFiles.
typedef struct {
    const char *name;
    const char *stored_type; // as the file spells it: "BF16", "I64"
    bool has_type;           // whether that is a DType or fp8; if not, the tensor cannot be read
    DType type;              // for fp8 and NVFP4 it is bf16, which holds every value before `scale`
    Fp8Kind fp8;
    float scale;             // a value is the stored one times this
    bool has_swapped_halves; // the file has the second half of the elements first
    int rank;
    int64_t shape[TENSOR_MAX_RANK];
    int64_t count; // of elements
    const char *path;
    int fd;
    int64_t offset, bytes; // from the start of the file
    BlockScales block_scales;
} TensorInfo;

// One file, or the shards of one model.
typedef struct TensorFiles TensorFiles;

// These fail, naming the file, if it is cut short, inconsistent, a Git LFS pointer, a pickle or GGUF.
bool tensor_files_open(const char *path, TensorFiles **files, Error *error);
// `label` names the set in messages. A tensor may be in one shard only.
bool tensor_files_open_shards(const char *label, const char *const *paths, int64_t count, TensorFiles **files,
                              Error *error);
void tensor_files_close(TensorFiles *files); // accepts NULL

const char *tensor_files_label(const TensorFiles *files); // the path, for one file
int64_t tensor_files_count(const TensorFiles *files);
const TensorInfo *tensor_files_at(const TensorFiles *files, int64_t index);      // in order of name
const TensorInfo *tensor_files_find(const TensorFiles *files, const char *name); // NULL if absent
const char *tensor_files_metadata(const TensorFiles *files, const char *key);    // NULL if absent
bool tensor_files_mention(const TensorFiles *files, const char *text);           // in any tensor's name

// As tensor_files_find, for a name that is put together.
const TensorInfo *tensor_files_find_format(const TensorFiles *files, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

json_t *tensor_files_copy_metadata(const TensorFiles *files); // a new object of strings
// A new value from an entry that holds JSON; NULL if it is absent or holds none.
json_t *tensor_files_parse_metadata(const TensorFiles *files, const char *key);

// Shows the same files under other names. `tensors` are copies or parts of the present ones, which end here.
// It takes over the array and its names, and fails if two are equal.
bool tensor_files_replace(TensorFiles *files, TensorInfo *tensors, int64_t count, Error *error);
// Rows `first` to `first + count - 1` of a tensor that has a type.
TensorInfo tensor_info_rows(const TensorInfo *tensor, int64_t first, int64_t count);

// Fails unless the tensor is there, has a floating type and has this shape.
bool tensor_files_require(const TensorFiles *files, const char *name, int rank, const int64_t *shape,
                          const TensorInfo **tensor, Error *error);

// Reads elements `first` to `first + count - 1`, scaled, and converting between floating types.
bool tensor_read(const TensorInfo *tensor, int64_t first, int64_t count, void *data, DType type,
                 Error *error);
// The elements' bytes, neither converted nor scaled: for fp8, `first` and `bytes` count elements.
bool tensor_read_stored(const TensorInfo *tensor, int64_t first, int64_t bytes, void *data, Error *error);
// Fails unless the tensor is one finite number, of any usual type.
bool tensor_read_number(const TensorInfo *tensor, double *number, Error *error);

typedef struct {
    char text[TENSOR_MAX_RANK * 22 + 3];
} ShapeText;

ShapeText format_shape(int rank, const int64_t *shape); // "[3072, 64]"

const char *tensor_stored_type(DType type); // as a file spells it

// Writes a file without holding it in memory. Declare every tensor, then give their elements in that order.
//
//     TensorWriter *writer = tensor_writer_new(path);
//     tensor_writer_metadata(writer, "format", "pt");
//     tensor_writer_declare(writer, "loss", DTYPE_F32, 0, NULL);
//     bool ok = tensor_writer_append(writer, &loss, DTYPE_F32, 1, error) &&
//               tensor_writer_commit(writer, error);
//     tensor_writer_close(writer);
typedef struct TensorWriter TensorWriter;

TensorWriter *tensor_writer_new(const char *path); // the disk is untouched until the first append
// Without this, an infinity or a NaN fails the append. It is for dumps, which must show them.
void tensor_writer_allow_non_finite(TensorWriter *writer);
// Before the first append: makes the commit set `*checksum` to the hash of the whole file. Not with skips.
void tensor_writer_checksum(TensorWriter *writer, Hash *checksum);
void tensor_writer_metadata(TensorWriter *writer, const char *key, const char *value);
void tensor_writer_add_metadata(TensorWriter *writer, json_t *strings); // an object, or NULL
void tensor_writer_declare(TensorWriter *writer, const char *name, DType type, int rank,
                           const int64_t *shape);
// The next `count` elements, converted from `type` to the declared one. They may be part of a tensor, or run
// on into the next.
bool tensor_writer_append(TensorWriter *writer, const void *data, DType type, int64_t count, Error *error);
// Appends all of a tensor from another file, a piece at a time.
bool tensor_writer_copy(TensorWriter *writer, const TensorInfo *tensor, Error *error);
// The next `count` elements are zero, and take no disk where the file system has holes.
bool tensor_writer_skip(TensorWriter *writer, int64_t count, Error *error);
// Once every element is given, puts the file in place atomically.
bool tensor_writer_commit(TensorWriter *writer, Error *error);
void tensor_writer_close(TensorWriter *writer); // discards what was not committed; accepts NULL
