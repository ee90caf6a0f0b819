#include "base/files.h"
#include "base/inputs.h"
#include "base/memory.h"
#include "checkpoint/output.h"

#include "tests/unit/support.h"

#include <unistd.h>

static Error error;

static void copy_fixture(const char *name, const char *to) {
    char *from = string_format("%s/tests/data/%s", source_root(), name);
    assert_ok(directory_create_above(to, &error) && file_copy(from, to, &error));
    free(from);
}

#define ADAPTER "loras/dev-rank4.safetensors"
#define TRANSFORMER "random-dev/transformer/diffusion_pytorch_model-00002-of-00003.safetensors"

static void a_file_is_known_by_its_content(void **state) {
    (void)state;
    static const struct {
        const char *fixture;
        FileKind kind;
    } cases[] = {{ADAPTER, FILE_ADAPTER},
                 {TRANSFORMER, FILE_TRANSFORMER},
                 {"random-dev/vae/diffusion_pytorch_model.safetensors", FILE_OTHER},
                 {"random-dev/text_encoder/model.safetensors", FILE_OTHER},
                 {"../released/5873e4e/stored/adamw/checkpoint-2/state.safetensors", FILE_OTHER},
                 {"images/square/square-0.png", FILE_OTHER}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        copy_fixture(cases[i].fixture, "lora.safetensors");
        assert_int_equal(file_kind("lora.safetensors"), cases[i].kind);
    }
}

static void an_output_replaces_only_its_own_kind(void **state) {
    (void)state;
    copy_fixture(ADAPTER, "adapter");
    put_text("notes", "mine");
    put_text("empty", "");
    assert_ok(output_check("absent", FILE_ADAPTER, &error));
    assert_ok(output_check("empty", FILE_ADAPTER, &error));
    assert_ok(output_check("adapter", FILE_ADAPTER, &error));
    assert_refused(output_check("adapter", FILE_TRANSFORMER, &error), "adapter is an adapter");
    assert_refused(output_check("notes", FILE_DUMP, &error), "--overwrite");
    assert_refused(output_check(".", FILE_DUMP, &error), "not a regular file");
    assert_refused(output_check_folder("notes", &error), "is a file");
    assert_ok(output_check_own("notes", true, &error));
    copy_fixture(ADAPTER, "saved/adapter");
    put_text("saved/checkpoint.json", "{}");
    assert_refused(output_check("saved/adapter", FILE_ADAPTER, &error), "part of a checkpoint");
}

static void an_input_is_refused_under_any_name(void **state) {
    (void)state;
    copy_fixture(ADAPTER, "adapter");
    copy_fixture(TRANSFORMER, "blob");
    assert_ok(directory_create("model", &error));
    assert_false(link("adapter", "hard") || symlink("adapter", "soft") ||
                 symlink("../blob", "model/weights"));
    assert_ok(output_check("blob", FILE_TRANSFORMER, &error));
    inputs_add("adapter");
    inputs_add("model");
    static const char *const names[] = {"adapter", "hard", "soft", "model/../adapter"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_refused(output_check(names[i], FILE_ADAPTER, &error), "is an input");
        assert_refused(output_check_own(names[i], true, &error), "is an input");
    }
    assert_refused(output_check("blob", FILE_TRANSFORMER, &error), "is an input");
    assert_refused(output_check_folder("model/.", &error), "is an input");
    // As when a removed input's inode goes to a new file.
    assert_false(unlink("adapter"));
    assert_ok(output_check("hard", FILE_ADAPTER, &error));
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(a_file_is_known_by_its_content),
                                       scratch_test(an_output_replaces_only_its_own_kind),
                                       scratch_test(an_input_is_refused_under_any_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
