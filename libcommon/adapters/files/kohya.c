// kohya's layout: the single file's layers, fused ones included, with underscores in their names.
//
// A fused layer stacks its parts' A matrices and has a block-diagonal B, unless the parts share one A.
// diffusers splits it again, and then gives all layers the first one's alpha. So every part is padded with
// zeros to one rank, and a part that the adapter lacks is all zeros.
#include "adapters/files/layouts.h"
#include "base/memory.h"
#include "base/words.h"

enum { ABSENT = -1 };

typedef struct {
    LayerNames names;
    int members[MAX_FUSED_PARTS]; // the layer that is each part, or ABSENT
    const AdapterLayer *first;    // the member that was added first
    bool shares_a;
} Fused;

typedef struct {
    const AdapterOutput *output;
    int64_t rank; // of each part
    Fused *layers;
    int count;
} KohyaWriter;

static bool add_member(KohyaWriter *k, int number, Error *error) {
    const Family *family = k->output->format->family;
    const AdapterLayer *layer = &k->output->layers[number];
    Fused fresh = {.members = {ABSENT, ABSENT, ABSENT, ABSENT}, .first = layer, .shares_a = true};
    if (!layer_find(family->naming, BY_DIFFUSERS_NAME, layer->module, &fresh.names))
        return fail(error, "%s is no layer of %s; " REMEDY_OWN_MODEL, layer->module, family->title);
    int part = fresh.names.part, at = 0;
    while (at < k->count && strcmp(k->layers[at].names.original, fresh.names.original) != 0)
        at++;
    if (at == k->count)
        APPEND(k->layers, k->count, fresh);
    Fused *fused = &k->layers[at];
    fused->members[part] = number;
    const Hash *hashes = k->output->a_hashes;
    fused->shares_a =
        fused->shares_a && hashes && hash_equal(hashes[number], hashes[fused->first - k->output->layers]);
    k->rank = max_i64(k->rank, layer->rank);
    return fused->names.part_count == 1 ||
           (layer->inputs == fused->first->inputs &&
            layer->outputs == fused_rows(&fused->names, part, layer->inputs)) ||
           fail(error, "%s has a size that %s cannot hold; keep this adapter in diffusers' layout",
                layer->module, fused->names.original);
}

static int64_t fused_rank(const KohyaWriter *k, const Fused *fused) {
    return k->rank * (fused->shares_a ? 1 : fused->names.part_count);
}

static int64_t part_outputs(const Fused *fused, int part) {
    return fused->names.part_count == 1 ? fused->first->outputs
                                        : fused_rows(&fused->names, part, fused->first->inputs);
}

static void declare(const KohyaWriter *k, const Fused *fused) {
    enum { EXACT_IN_BF16 = 256 };
    int64_t rank = fused_rank(k, fused), outputs = 0;
    for (int part = 0; part < fused->names.part_count; part++)
        outputs += part_outputs(fused, part);
    AUTO_FREE char *name = text_replace(fused->names.original, ".", "_");
    AUTO_FREE char *a = string_format("lora_unet_%s.lora_down.weight", name),
                   *b = string_format("lora_unet_%s.lora_up.weight", name),
                   *alpha = string_format("lora_unet_%s.alpha", name);
    adapter_output_declare(k->output, a, fused->first->module, LORA_A,
                           (PartSize){rank, fused->first->inputs});
    adapter_output_declare(k->output, b, fused->first->module, LORA_B, (PartSize){outputs, rank});
    tensor_writer_declare(k->output->writer, alpha,
                          rank <= EXACT_IN_BF16 ? k->output->format->type : DTYPE_F32, 0, NULL);
}

static bool append_a(const KohyaWriter *k, const Fused *fused, int member, Error *error) {
    int64_t count = k->rank * fused->first->inputs;
    AUTO_FREE float *values = NEW(float, count);
    return (member == ABSENT || adapter_output_read(k->output, member, LORA_A, values, error)) &&
           tensor_writer_append(k->output->writer, values, DTYPE_F32, count, error);
}

static bool append_b(const KohyaWriter *k, const Fused *fused, int part, Error *error) {
    enum { PIECE_ROWS = 1024 };
    int member = fused->members[part];
    int64_t rows = part_outputs(fused, part), cols = fused_rank(k, fused);
    int64_t own_cols = member == ABSENT ? 0 : k->output->layers[member].rank;
    int64_t first_col = fused->shares_a ? 0 : part * k->rank;
    int64_t rotation = layer_swaps_halves(&fused->names, rows, fused->first->inputs) ? rows / 2 : 0;
    AUTO_FREE float *own = NEW(float, (rows * own_cols)), *piece = NEW(float, (PIECE_ROWS * cols));
    bool ok = member == ABSENT || adapter_output_read(k->output, member, LORA_B, own, error);
    for (int64_t done = 0; ok && done < rows; done += PIECE_ROWS) {
        int64_t count = min_i64(PIECE_ROWS, rows - done);
        for (int64_t row = 0; row < count; row++)
            memcpy(piece + row * cols + first_col, own + (done + row + rotation) % rows * own_cols,
                   (size_t)own_cols * sizeof *own);
        ok = tensor_writer_append(k->output->writer, piece, DTYPE_F32, count * cols, error);
    }
    return ok;
}

static bool append(const KohyaWriter *k, const Fused *fused, Error *error) {
    bool ok = !fused->shares_a || append_a(k, fused, (int)(fused->first - k->output->layers), error);
    for (int part = 0; ok && !fused->shares_a && part < fused->names.part_count; part++)
        ok = append_a(k, fused, fused->members[part], error);
    for (int part = 0; ok && part < fused->names.part_count; part++)
        ok = append_b(k, fused, part, error);
    float alpha = (float)fused_rank(k, fused);
    return ok && tensor_writer_append(k->output->writer, &alpha, DTYPE_F32, 1, error);
}

bool adapter_write_kohya(const AdapterOutput *output, Error *error) {
    KohyaWriter k = {.output = output};
    bool ok = true;
    for (int i = 0; ok && i < output->count; i++)
        ok = add_member(&k, i, error);
    // Padded, a shared A could pass for a block-diagonal layer of a lower rank.
    for (int i = 0; i < k.count; i++)
        k.layers[i].shares_a = k.layers[i].shares_a && k.layers[i].first->rank == k.rank;
    AUTO_FREE char *rank = string_format("%lld", (long long)k.rank);
    tensor_writer_metadata(output->writer, "ss_network_module",
                           output->format->family->naming->kohya_network_module);
    tensor_writer_metadata(output->writer, "ss_network_dim", rank);
    tensor_writer_metadata(output->writer, "ss_network_alpha", rank);
    for (int i = 0; ok && i < k.count; i++)
        declare(&k, &k.layers[i]);
    for (int i = 0; ok && i < k.count; i++)
        ok = append(&k, &k.layers[i], error);
    free(k.layers);
    return ok;
}
