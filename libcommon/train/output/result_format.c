#include "train/output/result_format.h"

#include "adapters/files/metadata.h"
#include "base/memory.h"
#include "train/adapter_recipe.h"
#include "train/output/result_metadata.h"

static bool read_model_format(const TrainModel *m, const char *path, ResultFormat *format, Error *error) {
    const TrainedTensor *first = &runtime_parameters(m->runtime)->tensors[0];
    TensorFiles *files = NULL;
    const TensorInfo *tensor;
    bool ok = tensor_files_open(path, &files, error) &&
              tensor_files_require(files, first->name, first->rank, first->shape, &tensor, error);
    if (ok) {
        *format = (ResultFormat){result_layout(m), NULL, tensor->type, tensor_files_copy_metadata(files)};
        json_object_del(format->metadata, "format");
    }
    tensor_files_close(files);
    return ok;
}

bool result_format_read(const TrainModel *m, const char *path, ResultFormat *format, Error *error) {
    *format = (ResultFormat){0};
    if (!m->adapter)
        return read_model_format(m, path, format, error);
    AdapterFile file;
    bool ok = adapter_file_open(path, m->config.family, &file, error);
    if (ok)
        *format =
            (ResultFormat){file.layout, NULL, adapter_stored_type(&file), adapter_portable_metadata(&file)};
    adapter_file_close(&file);
    return ok;
}

ResultFormat result_format_wanted(const TrainModel *m, const ResultFormat *stored) {
    ResultFormat format = {result_layout(m), model_source_family(m->source),
                           m->options->save_precision == SAVE_AUTO ? stored->type : result_type(m),
                           json_deep_copy(stored->metadata)};
    result_metadata_apply(m, format.metadata);
    return format;
}

bool result_format_equal(const ResultFormat *a, const ResultFormat *b) {
    return a->layout == b->layout && a->type == b->type && json_equal(a->metadata, b->metadata);
}

typedef struct {
    const TrainModel *model;
    int result;
    const Checkpoint *checkpoint;
    AdapterFile file;
} Source;

// The unrounded values, from the checkpoint's state. NULL if there is no checkpoint, or it lacks the tensor.
static const TensorInfo *exact_tensor(const Source *s, const char *name) {
    return s->checkpoint ? checkpoint_find_parameter(s->checkpoint, name, s->result > 0) : NULL;
}

static bool read_part(const void *context, int number, AdapterPart part, float *values, Error *error) {
    const Source *s = context;
    const AdapterLayer *layer = &s->model->adapter->layers[number];
    const TrainedTensor *trained = adapter_tensor(s->model->runtime, layer, part);
    const TensorInfo *exact = exact_tensor(s, trained->name);
    if (!exact || exact->count != trained->rows * trained->cols) {
        const AdapterFileLayer *stored = adapter_file_find(&s->file, layer->module);
        return stored && stored->rank == layer->rank && stored->kind == layer->kind
                   ? adapter_file_read(stored, part, 1, values, 0, error)
                   : fail(error, "%s is not of this run's rank and layers; give the run's own options",
                          tensor_files_label(s->file.tensors));
    }
    const json_t *settings = s->checkpoint->settings;
    float scale = adapter_scale(json_get_number(settings, "--lora-alpha"), layer->rank);
    bool ok = tensor_read(exact, 0, exact->count, values, DTYPE_F32, error);
    for (int64_t i = 0; part == SCALED_PART && i < exact->count; i++)
        values[i] *= scale;
    return ok;
}

// The trained tensors come first, as when a checkpoint is saved.
static bool list_tensors(const Parameters *p, const TensorFiles *files, const TensorInfo **tensors,
                         Error *error) {
    int64_t count = 0;
    for (const TrainedTensor *t = p->tensors; t < p->tensors + p->tensor_count; t++)
        if (!tensor_files_require(files, t->name, t->rank, t->shape, &tensors[count++], error))
            return false;
    for (int64_t i = 0; i < tensor_files_count(files); i++)
        if (!parameters_find(p, tensor_files_at(files, i)->name))
            tensors[count++] = tensor_files_at(files, i);
    return true;
}

static bool write_model(const Source *s, const char *from, const ResultFormat *format, const char *to,
                        Error *error) {
    const Parameters *p = runtime_parameters(s->model->runtime);
    TensorFiles *files;
    if (!tensor_files_open(from, &files, error))
        return false;
    int64_t count = tensor_files_count(files);
    AUTO_FREE const TensorInfo **tensors = NEW(const TensorInfo *, count + 1);
    bool ok = list_tensors(p, files, tensors, error);
    TensorWriter *writer = tensor_writer_new(to);
    tensor_writer_add_metadata(writer, format->metadata);
    tensor_writer_metadata(writer, "format", "pt");
    for (int64_t i = 0; ok && i < count; i++)
        tensor_writer_declare(writer, tensors[i]->name, i < p->tensor_count ? format->type : tensors[i]->type,
                              tensors[i]->rank, tensors[i]->shape);
    for (int64_t i = 0; ok && i < count; i++) {
        const TensorInfo *exact = exact_tensor(s, tensors[i]->name);
        ok = tensor_writer_copy(writer, exact && exact->count == tensors[i]->count ? exact : tensors[i],
                                error);
    }
    ok = ok && tensor_writer_commit(writer, error);
    tensor_writer_close(writer);
    tensor_files_close(files);
    return ok;
}

bool result_format_write(const TrainModel *m, int result, const Checkpoint *checkpoint, const char *from,
                         const ResultFormat *format, const char *to, Error *error) {
    Source source = {m, result, .checkpoint = checkpoint};
    if (!m->adapter)
        return write_model(&source, from, format, to, error);
    bool ok = adapter_file_open(from, m->config.family, &source.file, error) &&
              adapter_write_values(to, m->adapter, read_part, &source, format, error);
    adapter_file_close(&source.file);
    return ok;
}
