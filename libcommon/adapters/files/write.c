#include "adapters/files/write.h"

#include "adapters/files/metadata.h"
#include "adapters/targets.h"
#include "base/log.h"
#include "base/memory.h"

#include <math.h>

// With a small alpha folded in, B may sink among fp16's subnormal numbers, where few digits are left.
static bool balance_for_fp16(AdapterOutput *output, Error *error) {
    static const double coarser_than_bf16 = 0x1p-17;
    double root_mean_squares[2];
    for (AdapterPart part = LORA_A; part <= LORA_B; part++) {
        double squares = 0, total = 0;
        for (int i = 0; i < output->count; i++) {
            PartSize size = adapter_output_size(output, i, part);
            int64_t count = size.rows * size.cols;
            AUTO_FREE float *values = NEW(float, count);
            if (!output->read(output->context, i, part, values, error))
                return false;
            for (int64_t j = 0; j < count; j++)
                squares += (double)values[j] * values[j];
            total += (double)count;
        }
        root_mean_squares[part] = sqrt(squares / total);
    }
    double a = root_mean_squares[LORA_A], b = root_mean_squares[LORA_B];
    if (b > 0 && b < coarser_than_bf16 && a > b && isfinite(a))
        output->b_exponent = ilogb(a / b) / 2;
    return true;
}

// Only the dotted form of a fused layer loads in diffusers.
AdapterLayout adapter_written_layout(const AdapterLayer *layers, int count, const Family *family,
                                     AdapterLayout asked) {
    if (!count || !layers->kind->is_kronecker)
        return asked;
    bool needs_dots =
        (family && family->naming->lokr_keys_have_dots) || adapter_has_fused_layer(layers, count);
    return asked == LAYOUT_DIFFUSERS && needs_dots ? LAYOUT_DIFFUSERS : LAYOUT_LYCORIS;
}

static bool write_layout(const AdapterOutput *output, Error *error) {
    AdapterFormat format = *output->format;
    format.layout = adapter_written_layout(output->layers, output->count, format.family, format.layout);
    AdapterOutput settled = *output;
    settled.format = &format;
    return (output->kind->is_kronecker      ? adapter_write_lokr
            : format.layout == LAYOUT_KOHYA ? adapter_write_kohya
                                            : adapter_write_diffusers)(&settled, error);
}

bool adapter_write_output(const char *path, AdapterOutput *output, Error *error) {
    const AdapterFormat *format = output->format;
    if (format->type == DTYPE_F16 && !balance_for_fp16(output, error))
        return false;
    output->writer = tensor_writer_new(path);
    tensor_writer_metadata(output->writer, "format", "pt");
    tensor_writer_add_metadata(output->writer, format->metadata);
    bool ok = write_layout(output, error) && tensor_writer_commit(output->writer, error);
    tensor_writer_close(output->writer);
    return ok;
}

bool adapter_write_values(const char *path, const Adapter *adapter, AdapterReader read, const void *context,
                          const AdapterFormat *format, Error *error) {
    AdapterOutput output = {format, adapter->settings.kind, adapter->layers, adapter->layer_count,
                            read,   .context = context};
    return adapter_write_output(path, &output, error);
}

typedef struct {
    const Adapter *adapter;
    Runtime *runtime;
    StateKind state;
} Trained;

static bool read_trained(const void *context, int layer, AdapterPart part, float *values, Error *error) {
    const Trained *t = context;
    const TrainedTensor *tensor = adapter_tensor(t->runtime, &t->adapter->layers[layer], part);
    bool ok = runtime_read_state(t->runtime, t->state, tensor, values, error);
    for (int64_t i = 0; part == SCALED_PART && i < tensor->rows * tensor->cols; i++)
        values[i] *= t->adapter->layers[layer].scale;
    return ok;
}

bool adapter_save(const char *path, const Adapter *adapter, Runtime *runtime, StateKind state,
                  const AdapterFormat *format, Error *error) {
    return adapter_write_values(path, adapter, read_trained, &(Trained){adapter, runtime, state}, format,
                                error);
}

typedef struct {
    const AdapterFile *file;
    double strength;
} Scaled;

static bool read_stored(const void *context, int number, AdapterPart part, float *values, Error *error) {
    const Scaled *scaled = context;
    return adapter_file_read(&scaled->file->layers[number], part, scaled->strength, values, 0, error);
}

static bool warn_of_layer(const Family *family, AdapterLayout layout, const char *module) {
    const WeightNaming *naming = family->naming;
    if (layout != LAYOUT_KOHYA) {
        bool is_skipped = adapter_targets_list_has(naming->comfy_skips, module);
        if (is_skipped)
            log_warning(
                "in diffusers' layout, ComfyUI does not load an adapter for %s; for ComfyUI, use kohya's",
                module);
        return is_skipped;
    }
    if (naming->diffusers_loads_kohya &&
        (layer_block_number(module) || adapter_targets_list_has(naming->diffusers_loads_outer, module)))
        return false;
    log_warning(
        "in kohya's layout, ComfyUI loads an adapter for %s, but diffusers does not; diffusers' layout %s",
        naming->diffusers_loads_kohya ? module : family->title,
        adapter_targets_list_has(naming->comfy_skips, module) ? "is the other way round" : "suits both");
    return true;
}

static void warn_of_lokr(const AdapterLayer *layers, int count, const Family *family, AdapterLayout layout) {
    const WeightNaming *naming = family->naming;
    AdapterLayout usual = adapter_written_layout(layers, count, family, LAYOUT_DIFFUSERS);
    if (!diffusers_loads_lokr(layers, count, family, layout))
        log_note("diffusers does not load this LoKr for %s; for diffusers, %s", family->title,
                 diffusers_loads_lokr(layers, count, family, usual)
                     ? "use its own layout, and not kohya's"
                     : "merge it into the model with `dit-lora merge`");
    if (layout != LAYOUT_LYCORIS || naming->adapters_have_original_names)
        return;
    for (int i = 0; i < count; i++)
        if (adapter_targets_list_has(naming->comfy_skips, layers[i].module)) {
            log_warning("ComfyUI does not load a LoKr for %s; for ComfyUI, merge it into the model",
                        layers[i].module);
            return;
        }
}

void adapter_warn_of_layers(const AdapterLayer *layers, int count, const Family *family,
                            AdapterLayout asked) {
    if (count && layers->kind->is_kronecker) {
        warn_of_lokr(layers, count, family, adapter_written_layout(layers, count, family, asked));
        return;
    }
    for (int i = 0; i < count; i++)
        if (warn_of_layer(family, asked, layers[i].module))
            return;
}

static bool check_layout(const AdapterFile *file, const AdapterFormat *format, Error *error) {
    const char *source = tensor_files_label(file->tensors);
    for (int i = 0; i < file->layer_count; i++)
        if (file->layers[i].kind != file->kind && !file->kind->is_kronecker)
            return fail(error,
                        "%s is a %s in some layers only, and diffusers would take %s for one too; make a "
                        "whole model of it with `dit-lora merge`",
                        source, file->kind->title, file->layers[i].module);
    if (format->layout == LAYOUT_KOHYA && file->kind->comfy_needs_merge)
        return fail(error,
                    "%s is a %s, which ComfyUI computes differently and diffusers drops from a kohya file; "
                    "make a whole model of it with `dit-lora merge`",
                    source, file->kind->title);
    if (format->layout == LAYOUT_KOHYA && !format->family)
        return fail_usage(error, "%s does not show which family of models it is for; say so with --model",
                          source);
    return true;
}

bool adapter_convert(const AdapterFile *file, AdapterFormat format, double strength, const char *path,
                     Error *error) {
    if (!adapter_file_check_scales_outputs(file, error) || !check_layout(file, &format, error))
        return false;
    json_auto_t *metadata = format.metadata ? json_incref(format.metadata) : adapter_portable_metadata(file);
    format.metadata = metadata;
    AUTO_FREE AdapterLayer *shapes = NEW(AdapterLayer, file->layer_count);
    AUTO_FREE Hash *a_hashes = NEW(Hash, file->layer_count);
    for (int i = 0; i < file->layer_count; i++) {
        const AdapterFileLayer *layer = &file->layers[i];
        PartSize size = adapter_file_part_size(layer, LORA_A);
        int64_t count = size.rows * size.cols;
        AUTO_FREE float *a = NEW(float, count);
        if (!adapter_file_read(layer, LORA_A, 1, a, 0, error))
            return false;
        shapes[i] = adapter_file_layer_shape(layer);
        a_hashes[i] = hash_bytes(a, count * (int64_t)sizeof *a);
    }
    if (format.family)
        adapter_warn_of_layers(shapes, file->layer_count, format.family, format.layout);
    AdapterOutput output = {&format,
                            file->kind,
                            shapes,
                            file->layer_count,
                            read_stored,
                            &(Scaled){file, strength},
                            .a_hashes = a_hashes};
    return adapter_write_output(path, &output, error);
}
