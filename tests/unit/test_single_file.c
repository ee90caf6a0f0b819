// The publishers' files at their real sizes, as sparse files made from the lists in ../shared/data/models.
#include "base/files.h"
#include "base/memory.h"
#include "model_files/original_transformer.h"
#include "model_files/source.h"
#include "models/builtin.h"

#include "tests/unit/support.h"

static Error error;

// After a heading, each line of a list is name, type and shape.
static void write_listed(const char *folder, const char *list, const char *path) {
    char *list_path = string_format("%s/../shared/data/models/%s/%s.tsv", source_root(), folder, list);
    char *text = path_exists(list_path) ? get_text(list_path) : NULL, *rest = text;
    free(list_path);
    if (!text)
        skip();
    TensorWriter *writer = tensor_writer_new(path);
    int64_t total = 0;
    strsep(&rest, "\n");
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *name = strsep(&line, "\t");
        strsep(&line, "\t");
        int64_t shape[TENSOR_MAX_RANK], count = 1;
        int rank = 0;
        for (; line && rank < TENSOR_MAX_RANK; rank++)
            count *= shape[rank] = strtoll(strsep(&line, ","), NULL, 10);
        tensor_writer_declare(writer, name, DTYPE_BF16, rank, shape);
        total += count;
    }
    assert_ok(tensor_writer_skip(writer, total, &error) && tensor_writer_commit(writer, &error));
    tensor_writer_close(writer);
    free(text);
}

static void assert_is_listed(const TensorFiles *files, const char *folder) {
    TensorFiles *listed;
    write_listed(folder, "tensors", "listed");
    assert_ok(tensor_files_open("listed", &listed, &error));
    assert_int_equal(tensor_files_count(files), tensor_files_count(listed));
    for (int64_t i = 0; i < tensor_files_count(listed); i++) {
        const TensorInfo *wanted = tensor_files_at(listed, i), *found;
        assert_ok(tensor_files_require(files, wanted->name, wanted->rank, wanted->shape, &found, &error));
    }
    tensor_files_close(listed);
}

static void assert_has_config(ModelSource *source, const char *model, const char *component) {
    const JsonFile *config;
    assert_ok(model_source_config(source, component, &config, &error));
    json_t *published = builtin_model_by_name(model), *value;
    const char *key;
    json_object_foreach(json_object_get(published, component), key, value) {
        if (!json_equal(value, json_object_get(config->root, key)))
            fail_msg("%s: the %s has another %s", model, component, key);
    }
    json_decref(published);
}

static void assert_is_written_as(const TensorFiles *files, const Family *family, const char *path) {
    TensorFiles *original;
    JoinedTensor *joined;
    int64_t count;
    assert_ok(tensor_files_open(path, &original, &error));
    assert_ok(transformer_list_joined(files, family, &joined, &count, &error));
    assert_int_equal(count, tensor_files_count(original));
    for (int64_t i = 0; i < count; i++) {
        assert_non_null(tensor_files_find(original, joined[i].name));
        free(joined[i].name);
    }
    free(joined);
    tensor_files_close(original);
}

static void each_transformer_shows_as_its_folder_and_is_written_back(void **state) {
    (void)state;
    static const char *const models[][2] = {{"flux1-dev", "tensors-bfl"},
                                            {"flux1-schnell", "tensors-bfl"},
                                            {"sd3-medium", "tensors-sai"},
                                            {"sd35-medium", "tensors-sai"},
                                            {"sd35-large", "tensors-sai"}};
    for (int i = 0; i < COUNT_OF(models); i++) {
        char folder[64];
        snprintf(folder, sizeof folder, "%s/transformer", models[i][0]);
        write_listed(folder, models[i][1], "model.safetensors");
        ModelSource *source;
        const TensorFiles *files;
        assert_ok(model_source_open(&(ModelOptions){.model = "model.safetensors"}, &source, &error));
        assert_ok(model_source_tensors(source, "transformer", &files, &error));
        assert_is_listed(files, folder);
        assert_has_config(source, models[i][0], "transformer");
        assert_has_config(source, models[i][0], "scheduler");
        assert_is_written_as(files, model_source_family(source), "model.safetensors");
        model_source_close(source);
    }
}

static void assert_part(ModelSource *source, const char *model, const char *component, const char *folder) {
    const TensorFiles *files;
    assert_ok(model_source_tensors(source, component, &files, &error));
    assert_is_listed(files, folder);
    assert_has_config(source, model, component);
}

static void separate_files_get_their_familys_configs(void **state) {
    (void)state;
    write_listed("flux1-dev/transformer", "tensors-bfl", "flux");
    write_listed("sd35-large/transformer", "tensors-sai", "sd3");
    write_listed("flux1-dev/vae", "tensors-bfl", "ae");
    write_listed("flux1-dev/text_encoder", "tensors", "clip_l");
    write_listed("flux1-dev/text_encoder_2", "tensors", "t5xxl");
    write_listed("sd3-medium/text_encoder_2", "tensors", "clip_g");
    ModelOptions options = {
        .model = "flux", .parts[PART_VAE] = "ae", .parts[PART_T5] = "t5xxl", .parts[PART_CLIP_L] = "clip_l"};
    ModelSource *source;
    assert_ok(model_source_open(&options, &source, &error));
    assert_part(source, "flux1-dev", "vae", "flux1-dev/vae");
    assert_part(source, "flux1-dev", "text_encoder", "flux1-dev/text_encoder");
    assert_part(source, "flux1-dev", "text_encoder_2", "flux1-dev/text_encoder_2");
    model_source_close(source);

    options.model = "sd3";
    options.parts[PART_CLIP_G] = "clip_g";
    assert_ok(model_source_open(&options, &source, &error));
    assert_part(source, "sd35-large", "vae", "flux1-dev/vae");
    assert_part(source, "sd35-large", "text_encoder", "flux1-dev/text_encoder");
    assert_part(source, "sd35-large", "text_encoder_2", "sd3-medium/text_encoder_2");
    assert_part(source, "sd35-large", "text_encoder_3", "flux1-dev/text_encoder_2");
    model_source_close(source);

    options.parts[PART_CLIP_G] = "clip_l";
    assert_refused(model_source_open(&options, &source, &error), "is CLIP-L; give it to --clip-l");
    options.parts[PART_CLIP_L] = "clip_g";
    assert_refused(model_source_open(&options, &source, &error), "is CLIP-G; give it to --clip-g");
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_transformer_shows_as_its_folder_and_is_written_back),
                                       scratch_test(separate_files_get_their_familys_configs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
