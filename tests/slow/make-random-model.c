// Writes a diffusers folder with a model's real configs, tokenizers, tensors and shards, and random weights.
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "cli/tool.h"
#include "safetensors/safetensors.h"

#include <math.h>

typedef struct {
    const char *lists, *output, *variant;
    StringList only;
    bool sparse;
} Settings;

static const Option own_options[] = {
    {"lists", OPTION_PATH, offsetof(Settings, lists), .initial = "../shared/data/models", .value_name = "DIR",
     .help = "the real configs, tokenizers and tensor lists"},
    {"output", OPTION_PATH, offsetof(Settings, output), .value_name = "DIR", .help = "the folder to write"},
    {"variant", OPTION_CHOICE, offsetof(Settings, variant), .initial = "flux1-dev",
     .choices = "flux1-dev|flux1-schnell|sd3-medium|sd35-medium|sd35-large|flux2-klein-4b|"
                "flux2-klein-4b-distilled|flux2-klein-9b|flux2-klein-9b-distilled|z-image|z-image-turbo|"
                "krea2|krea2-turbo|flux3-klein|flux3-klein-distilled|qwen-image-2.1",
     .help = "the model"},
    {"only", OPTION_STRINGS, offsetof(Settings, only), .value_name = "COMPONENT",
     .help = "write the weights of this component alone; repeatable"},
    {"sparse", OPTION_FLAG, offsetof(Settings, sparse),
     .help = "all weights zero, in files that take no disk"},
    {0}};

static const Tool tool = {.name = "make-random-model",
                          .summary = "Writes a real-size model with random bf16 weights: up to 35 GB.",
                          .example = "make-random-model --output big/ --only transformer",
                          .groups = {{"Options", own_options, 0}}};

typedef struct {
    const char *name;
    int rank;
    int64_t shape[TENSOR_MAX_RANK], count;
} ListedTensor;

// A large tensor repeats its first values. The period is prime, so that its rows all differ.
enum { PERIOD = 1000003 };

static bool copy_file(const char *from_directory, const char *to_directory, const char *name, Error *error) {
    char *from = path_join(from_directory, name), *to = path_join(to_directory, name);
    char *parent = path_directory(to);
    bool ok = directory_create(parent, error) && file_copy(from, to, error);
    free(parent);
    free(to);
    free(from);
    return ok;
}

// A set of these says which families have a part.
enum { FLUX = 1, SD3 = 2, KLEIN = 4, Z_IMAGE = 8, KREA2 = 16, FLUX3 = 32, QWEN_IMAGE = 64, ALL = 127 };

// Where the lists have only one variant's index and scheduler, the other differs by one key.
typedef struct {
    const char *name;
    unsigned family;
    const char *folder, *changed_file, *change;
} ListedVariant;

static const ListedVariant variants[] = {
    {"flux1-dev", FLUX, .folder = "flux1-dev"},
    {"flux1-schnell", FLUX, .folder = "flux1-schnell"},
    {"sd3-medium", SD3, .folder = "sd3-medium"},
    {"sd35-medium", SD3, .folder = "sd35-medium"},
    {"sd35-large", SD3, .folder = "sd35-large"},
    {"flux2-klein-4b", KLEIN, "flux2-klein-4b", "model_index.json", "{\"is_distilled\": false}"},
    {"flux2-klein-4b-distilled", KLEIN, .folder = "flux2-klein-4b"},
    {"flux2-klein-9b", KLEIN, "flux2-klein-9b", "model_index.json", "{\"is_distilled\": false}"},
    {"flux2-klein-9b-distilled", KLEIN, .folder = "flux2-klein-9b"},
    {"z-image", Z_IMAGE, "z-image-turbo", "scheduler/scheduler_config.json", "{\"shift\": 6.0}"},
    {"z-image-turbo", Z_IMAGE, .folder = "z-image-turbo"},
    {"krea2", KREA2, .folder = "krea2-raw"},
    {"krea2-turbo", KREA2, "krea2-raw", "model_index.json", "{\"is_distilled\": true}"},
    {"flux3-klein", FLUX3, .folder = "flux3-klein-base"},
    {"flux3-klein-distilled", FLUX3, .folder = "flux3-klein"},
    {"qwen-image-2.1", QWEN_IMAGE, .folder = "qwen-image-2.1"}};

static const ListedVariant *variant_of(const Settings *settings) {
    const ListedVariant *variant = variants;
    while (strcmp(variant->name, settings->variant) != 0)
        variant++;
    return variant;
}

static bool is_used(const Settings *settings, unsigned users) {
    return users & variant_of(settings)->family;
}

static bool copy_small_files(const Settings *settings, Error *error) {
    static const struct {
        unsigned users;
        const char *from, *to, *names[7]; // from NULL: the variant's folder
    } sets[] = {
        {FLUX3, NULL, "", {"modular_model_index.json", "transformer/config.json"}},
        {FLUX3, "flux3-klein-base", "", {"vae/config.json", "text_encoder/config.json"}},
        {FLUX3, "tokenizers/qwen3", "text_encoder", {"vocab.json", "merges.txt", "tokenizer_config.json"}},
        {QWEN_IMAGE, "tokenizers/qwen3", "processor", {"vocab.json", "merges.txt", "tokenizer_config.json"}},
        {ALL & ~FLUX3,
         NULL,
         "",
         {"model_index.json", "scheduler/scheduler_config.json", "transformer/config.json", "vae/config.json",
          "text_encoder/config.json"}},
        {KLEIN | Z_IMAGE | KREA2,
         "tokenizers/qwen3",
         "tokenizer",
         {"vocab.json", "merges.txt", "tokenizer_config.json", "chat_template.jinja"}},
        {KLEIN,
         "tokenizers/qwen3-klein",
         "tokenizer",
         {"added_tokens.json", "special_tokens_map.json", "tokenizer_config.json"}},
        {FLUX | SD3, NULL, "", {"text_encoder_2/config.json"}},
        {FLUX | SD3,
         "tokenizers/clip-l",
         "tokenizer",
         {"vocab.json", "merges.txt", "tokenizer_config.json", "special_tokens_map.json"}},
        {FLUX, "tokenizers/t5", "tokenizer_2", {"special_tokens_map.json"}},
        {FLUX, "tokenizers/t5-flux", "tokenizer_2", {"tokenizer.json", "tokenizer_config.json"}},
        {SD3, NULL, "", {"text_encoder_3/config.json"}},
        {SD3, "tokenizers/clip-l", "tokenizer_2", {"vocab.json", "merges.txt"}},
        {SD3, "tokenizers/clip-g", "tokenizer_2", {"tokenizer_config.json", "special_tokens_map.json"}},
        {SD3,
         "tokenizers/t5",
         "tokenizer_3",
         {"spiece.model", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"}}};
    bool ok = true;
    for (int i = 0; i < COUNT_OF(sets); i++) {
        if (!is_used(settings, sets[i].users))
            continue;
        char *from = path_join(settings->lists, sets[i].from ? sets[i].from : variant_of(settings)->folder);
        char *to = path_join(settings->output, sets[i].to);
        for (const char *const *name = sets[i].names; ok && *name; name++)
            ok = copy_file(from, to, *name, error);
        free(to);
        free(from);
    }
    return ok;
}

static bool state_variant(const Settings *settings, Error *error) {
    const ListedVariant *variant = variant_of(settings);
    if (!variant->changed_file)
        return true;
    AUTO_FREE char *path = path_join(settings->output, variant->changed_file);
    json_auto_t *change = json_loads(variant->change, 0, NULL);
    JsonFile file;
    bool ok = json_file_load(path, &file, error) && json_object_update(file.root, change) == 0 &&
              json_save(path, file.root, error);
    json_file_close(&file);
    return ok;
}

// After a heading, each line is name, type and shape. The names point into `text`.
static int64_t parse_list(char *text, ListedTensor **tensors) {
    int64_t count = 0;
    strsep(&text, "\n");
    for (char *line = strsep(&text, "\n"); line && line[0]; line = strsep(&text, "\n")) {
        ListedTensor tensor = {.name = strsep(&line, "\t"), .count = 1};
        strsep(&line, "\t");
        for (; line && *line && tensor.rank < TENSOR_MAX_RANK; tensor.rank++) {
            tensor.shape[tensor.rank] = strtoll(strsep(&line, ","), NULL, 10);
            tensor.count *= tensor.shape[tensor.rank];
        }
        APPEND(*tensors, count, tensor);
    }
    return count;
}

// Products keep the scale of their input, and norms have weights near 1.
static bool write_random(TensorWriter *writer, const ListedTensor *tensor, int64_t position, Error *error) {
    bool is_offset = path_has_suffix(tensor->name, "bias") || path_has_suffix(tensor->name, "running_mean");
    bool is_vector = tensor->rank == 1 || path_has_suffix(tensor->name, "gamma");
    float mean = is_vector && !is_offset ? 1 : 0;
    float deviation =
        is_vector || !tensor->rank ? 0.02f : sqrtf((float)tensor->shape[0] / (float)tensor->count);
    if (path_has_suffix(tensor->name, "SelfAttention.q.weight"))
        deviation /= 8; // T5 does not scale its scores
    int64_t period = min_i64(PERIOD, tensor->count);
    float *values = NEW(float, period);
    uint16_t *stored = NEW(uint16_t, period);
    Random random = random_stream(0, RANDOM_BENCHMARK, (uint64_t)position);
    random_fill_normal(&random, values, period);
#pragma omp simd
    for (int64_t i = 0; i < period; i++)
        stored[i] = bf16_from_float(mean + deviation * values[i]);
    bool ok = true;
    for (int64_t done = 0; ok && done < tensor->count; done += period)
        ok = tensor_writer_append(writer, stored, DTYPE_BF16, min_i64(period, tensor->count - done), error);
    free(stored);
    free(values);
    return ok;
}

// With no map, one file holds them all.
static const char *file_of(const ListedTensor *tensor, const json_t *map, const char *single) {
    const char *shard = json_string_value(json_object_get(map, tensor->name));
    return shard ? shard : single;
}

static bool write_files(const Settings *settings, const char *directory, const ListedTensor *tensors,
                        int64_t count, const json_t *map, const char *single, Error *error) {
    bool ok = true, *written = NEW(bool, count);
    for (int64_t first = 0; ok && first < count; first++) {
        if (written[first])
            continue;
        const char *name = file_of(&tensors[first], map, single);
        char *path = path_join(directory, name);
        TensorWriter *writer = tensor_writer_new(path);
        tensor_writer_metadata(writer, "format", "pt");
        for (int64_t i = first; i < count; i++)
            if (!strcmp(file_of(&tensors[i], map, single), name))
                tensor_writer_declare(writer, tensors[i].name, DTYPE_BF16, tensors[i].rank, tensors[i].shape);
        for (int64_t i = first; ok && i < count; i++) {
            if (strcmp(file_of(&tensors[i], map, single), name) != 0)
                continue;
            written[i] = true;
            ok = settings->sparse ? tensor_writer_skip(writer, tensors[i].count, error)
                                  : write_random(writer, &tensors[i], i, error);
        }
        ok = ok && tensor_writer_commit(writer, error);
        tensor_writer_close(writer);
        free(path);
    }
    free(written);
    return ok;
}

typedef struct {
    unsigned users;
    const char *name, *stem;
    const char *list; // the folder of its tensor list, which variants share; NULL if it has its own
} Component;

static bool write_component(const Settings *settings, const Component *component, Error *error) {
    char *from = string_format("%s/%s/%s", settings->lists, variant_of(settings)->folder, component->name);
    char *to = path_join(settings->output, component->name);
    char *single = string_format("%s.safetensors", component->stem);
    char *index_path = string_format("%s/%s.index.json", from, single);
    char *list_path = component->list ? string_format("%s/%s/tensors.tsv", settings->lists, component->list)
                                      : path_join(from, "tensors.tsv");
    char *list;
    JsonFile index = {0};
    ListedTensor *tensors = NULL;
    bool ok = file_read(list_path, 16 * MIB, &list, NULL, error);
    if (ok && path_exists(index_path))
        ok = json_file_load(index_path, &index, error) && copy_file(from, to, path_name(index_path), error);
    int64_t count = ok ? parse_list(list, &tensors) : 0;
    ok = ok &&
         write_files(settings, to, tensors, count, json_object_get(index.root, "weight_map"), single, error);
    json_file_close(&index);
    free(tensors);
    free(list);
    free(list_path);
    free(index_path);
    free(single);
    free(to);
    free(from);
    return ok;
}

static bool run(void *untyped, Options *options, Error *error) {
    static const Component components[] = {
        {ALL, "transformer", "diffusion_pytorch_model", NULL},
        {FLUX | SD3 | Z_IMAGE, "vae", "diffusion_pytorch_model", "flux1-dev/vae"},
        {KLEIN | FLUX3, "vae", "diffusion_pytorch_model", "flux2-klein-4b/vae"},
        {KREA2 | QWEN_IMAGE, "vae", "diffusion_pytorch_model", NULL},
        {KLEIN | KREA2 | QWEN_IMAGE, "text_encoder", "model", NULL},
        {FLUX3, "text_encoder", "model", "flux3-klein-base/text_encoder"},
        {Z_IMAGE, "text_encoder", "model", "flux2-klein-4b/text_encoder"},
        {FLUX, "text_encoder", "model", "flux1-dev/text_encoder"},
        {FLUX, "text_encoder_2", "model", "flux1-dev/text_encoder_2"},
        {SD3, "text_encoder", "model", "sd3-medium/text_encoder"},
        {SD3, "text_encoder_2", "model", "sd3-medium/text_encoder_2"},
        {SD3, "text_encoder_3", "model", "flux1-dev/text_encoder_2"}};
    const Settings *settings = untyped;
    if (!options_given(options, "output"))
        return fail_usage(error, "give --output, the folder to write");
    bool chosen[COUNT_OF(components)] = {false};
    for (int64_t i = 0; i < settings->only.count; i++) {
        int found = 0;
        while (found < COUNT_OF(components) && (!is_used(settings, components[found].users) ||
                                                strcmp(components[found].name, settings->only.items[i]) != 0))
            found++;
        if (found == COUNT_OF(components))
            return fail_usage(error, "--only %s: %s has no such weights; give a folder's name, such as vae",
                              settings->only.items[i], settings->variant);
        chosen[found] = true;
    }
    bool ok = copy_small_files(settings, error) && state_variant(settings, error);
    for (int i = 0; ok && i < COUNT_OF(components); i++)
        if (chosen[i] || (settings->only.count == 0 && is_used(settings, components[i].users)))
            ok = write_component(settings, &components[i], error);
    return ok;
}

int main(int argc, char **argv) {
    Settings settings = {0};
    return tool_main(&tool, argc, argv, &settings, run);
}
