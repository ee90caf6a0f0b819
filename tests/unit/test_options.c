#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "cli/options_internal.h"
#include "commands/tools.h"
#include "engine/runtime.h"
#include "engine/runtime_options.h"
#include "model_files/source.h"

#include "tests/unit/support.h"

typedef struct {
    int64_t repeats;
    double split;
    bool strict;
    int crop;
    const char *prompt, *preview;
    IntList resolutions;
    StringList sources;
    CommonOptions common;
    RuntimeOptions runtime;
    ModelOptions model;
} Settings;

static const Option own_options[] = {
    {"repeats", OPTION_INT, offsetof(Settings, repeats), .initial = "1", .min = 1, .max = 1000},
    {"validation-split", OPTION_DOUBLE, offsetof(Settings, split), .max = 1, .below_max = true},
    {"strict", OPTION_FLAG, offsetof(Settings, strict), .help = "be strict"},
    {"crop-style", OPTION_ENUM, offsetof(Settings, crop), .initial = "center",
     .choices = "corner|center|at_random"},
    {"instance-prompt", OPTION_STRING, offsetof(Settings, prompt), .aliases = "caption|text"},
    {"preview", OPTION_PATH, offsetof(Settings, preview), .value_name = "DIR", .is_output = true},
    {"resolution", OPTION_INTS, offsetof(Settings, resolutions), .initial = "1024", .min = 16},
    {"sources", OPTION_PATHS, offsetof(Settings, sources), .positional = true},
    {0}};

static const Tool tool = {.name = "dit-bucket",
                          .toolchain = &toolchain,
                          .groups = {{"Own", own_options, 0},
                                     {"Common", common_options, offsetof(Settings, common)},
                                     {"Device", runtime_options, offsetof(Settings, runtime)},
                                     {"Model", model_options, offsetof(Settings, model)}}};
static const Tool bare_tool = {.name = "dit-cache",
                               .toolchain = &toolchain,
                               .groups = {{"Common", common_options, offsetof(Settings, common)}}};

static Error error;
static Settings settings;
static Options *options;

// The arguments are separated by spaces.
static bool parse_for(const Tool *parsed, const char *line) {
    char *copy = string_format("tool%s%s", line[0] ? " " : "", line), *argv[32];
    int argc = 0;
    for (char *rest = copy; rest; argc++)
        argv[argc] = strsep(&rest, " ");
    options_free(options);
    bool ok = options_parse(parsed, argc, argv, &settings, &options, &error);
    free(copy);
    if (!ok)
        assert_int_equal(error.status,
                         strstr(error.message, "is not text in") ? STATUS_FAILED : STATUS_USAGE);
    return ok;
}

static bool parse(const char *line) {
    return parse_for(&tool, line);
}

static void defaults_come_from_the_table(void **state) {
    (void)state;
    memset(&settings, 1, sizeof settings);
    assert_ok(parse(""));
    assert_true(settings.repeats == 1 && settings.crop == 1 && !settings.strict && !settings.prompt);
    assert_true(settings.resolutions.count == 1 && settings.resolutions.items[0] == 1024);
    assert_string_equal(settings.common.cache, "./cache");
    assert_string_equal(settings.runtime.mixed_precision, "auto");
    assert_false(options_given(options, "repeats"));
}

static void every_spelling_is_taken(void **state) {
    (void)state;
    assert_ok(parse("a --validation_split=.25 - --repeats 1 --strict --crop-style at-random --text=x=--y "
                    "--resolution 512,768 --resolution=1e3 --threads 3 --pretrained_model_name_or_path m "
                    "--json=false -- --b"));
    assert_true(settings.split == 0.25 && settings.strict && settings.crop == 2 && !settings.common.json);
    assert_true(options_given(options, "repeats"));
    assert_string_equal(settings.prompt, "x=--y");
    assert_string_equal(settings.model.model, "m");
    assert_int_equal(settings.resolutions.count, 3);
    assert_memory_equal(settings.resolutions.items, ((int64_t[]){512, 768, 1000}), 3 * sizeof(int64_t));
    assert_true(settings.common.threads == 3 && settings.runtime.threads == 3);
    assert_int_equal(settings.sources.count, 3);
    assert_string_equal(settings.sources.items[1], "-");
    assert_string_equal(settings.sources.items[2], "--b");
    assert_ok(parse("--nonsense --help"));
    assert_true(options->want_help);
}

static void mistakes_name_the_flag(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"--repeats 0", "--repeats must be at least 1, not 0"},
        {"--repeats 1001", "--repeats must be at most 1000"},
        {"--repeats 1.5", "--repeats takes a whole number, not '1.5'"},
        {"--repeats 99999999999999999999", "takes a whole number"},
        {"--repeats=", "takes a whole number"},
        {"--repeats", "--repeats needs a value"},
        {"--cache --json", "--cache needs a value"},
        {"--cache=", "--cache takes a path"},
        {"--validation-split 1", "must be below 1"},
        {"--validation-split -0.1", "must be at least 0"},
        {"--validation-split nan", "takes a number"},
        {"--memory-budget 0", "must be above 0"},
        {"--memory-budget lots", "a size such as 8G"},
        {"--resolution 512,,768", "--resolution takes a whole number"},
        {"--strict=maybe", "true or false"},
        {"--mixed-precision fp8", "takes auto|bf16|fp16|no, not 'fp8'"},
        {"--resoltion 5", "unknown option --resoltion; did you mean --resolution?"},
        {"--prompt x", "did you mean --instance-prompt?"},
        {"--lr 1", "see dit-bucket --help"},
        {"--pete x", "see dit-bucket --help"},
        {"--zzzzzz", "see dit-bucket --help"},
        {"--=", "unknown option"},
        {"-x", "two hyphens"},
        {"--lora-rank 4", "--lora-rank is not an option of dit-bucket; give it to dit-train"},
        {"--max-sequence-length 9", "give it to dit-text-encode or dit-train"},
        {"--config a --config b", "only one --config"},
        {"--config absent.json", "--config: cannot read absent.json"},
        {"--network_dim 4", "unknown option --network_dim; it is kohya's name for --lora_rank"},
        {"--sdpa", "it is kohya's, and is not needed here"},
        {"--train_text_encoder", "the text encoders run once"}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_refused(parse(cases[i][0]), cases[i][1]);
}

static void common_flags_pass_where_they_mean_nothing(void **state) {
    (void)state;
    assert_ok(parse_for(&bare_tool, "--model m --device=cpu --memory_budget 8G --ae a --quiet"));
    assert_true(settings.common.quiet);
    assert_refused(parse_for(&bare_tool, "stray"), "unexpected argument 'stray'; put quotes");
    assert_refused(parse_for(&bare_tool, "."), "unexpected argument '.'; put its flag before it");
}

static void sizes_are_binary(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t bytes;
    } good[] = {{"8G", 8589934592}, {"900M", 943718400}, {"1.5gib", 1610612736}, {"2 KB", 2048}, {"77", 77}};
    static const char *const bad[] = {"",    "G",   "-1G",  "8X",        "8GG",
                                      "8iB", "inf", "0x10", "99999999T", "1.2.3G"};
    int64_t bytes;
    for (int i = 0; i < COUNT_OF(good); i++)
        assert_true(parse_size(good[i].text, &bytes) && bytes == good[i].bytes);
    for (int i = 0; i < COUNT_OF(bad); i++)
        assert_false(parse_size(bad[i], &bytes));
}

static void assert_config_was_read(void) {
    assert_true(settings.repeats == 9 && settings.strict);
    assert_true(settings.resolutions.count == 1 && settings.resolutions.items[0] == 64);
    assert_string_equal(settings.prompt, "a photo of 'sks'");
    assert_string_equal(settings.preview, "job/crops");
    assert_string_equal(settings.model.model, "black-forest-labs/FLUX.1-dev");
    assert_string_equal(settings.model.parts[PART_VAE], "job/parts/vae");
    assert_string_equal(settings.common.cache, "./cache");
    assert_int_equal(settings.sources.count, 2);
    assert_string_equal(settings.sources.items[0], "job/my photos");
    assert_string_equal(settings.sources.items[1], "/data");
    assert_true(options_given(options, "strict"));
}

static void every_kind_of_config_says_the_same(void **state) {
    (void)state;
    put_text("job/parts/vae/config.json", "{}");
    put_text("job/a.json",
             "\xef\xbb\xbf{\"repeats\": 3, \"--strict\": true, \"resolution\": [512, 768], "
             "\"instance_prompt\": \"a photo of 'sks'\", \"preview\": \"crops\", \"cache\": null, "
             "\"model\": \"black-forest-labs/FLUX.1-dev\", \"ae\": \"parts/vae\", "
             "\"sources\": [\"my photos\", \"/data\"], \"learning_rate\": 1e-4, \"use_ema\": true}");
    put_text("job/a.txt",
             "\xef\xbb\xbf--repeats=3\r\n# a comment\r\n\r\n--strict\r\n--use_ema\r\nmy photos\r\n"
             "--resolution 512,768\r\n--instance_prompt=\"a photo of 'sks'\"\r\n--preview\r\n  crops\r\n"
             "--model black-forest-labs/FLUX.1-dev\r\n--ae=parts/vae\r\n--learning-rate\r\n1e-4\r\n/data");
    put_text("job/a.toml.txt",
             "[run]\r\nstrict = 'TRUE'\r\ninstance_prompt = \"a photo of 'sks'\"\r\npreview = 'crops'\r\n"
             "sources = ['my photos', '/data']\r\n[model]\r\nmodel = 'black-forest-labs/FLUX.1-dev'\r\nae = "
             "'parts\\vae'");
    put_text("job/yaml",
             "---\n_note: a comment\nstrict: on\ninstance-prompt: a photo of 'sks'\npreview: crops\n"
             "sources:\n- my photos\n- /data\nmodel: black-forest-labs/FLUX.1-dev\nvae: parts/vae\n");
    put_text("job/pasted",
             "--strict \\\nTrue\n--instance_prompt \u201ca photo of 'sks'\u201d \\\n--preview=crops ^\n"
             "--model=black-forest-labs/FLUX.1-dev `\n--ae 'parts/vae'\n'my photos'\n/data");
    put_text("job/a.bat", "set ORG=black-forest-labs\r\npython C:\\a\\b.py \"my photos\" /data --strict ^\r\n"
                          " --instance_prompt=\"a photo of 'sks'\" --preview crops --model %ORG%/FLUX.1-dev "
                          "--ae parts\\vae\r\npause");
    static const char *const files[] = {"job/a.json", "job/a.txt",  "job/a.toml.txt",
                                        "job/yaml",   "job/pasted", "job/a.bat"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        char *line = string_format("--repeats 9 --config %s --resolution 64", files[i]);
        assert_ok(parse(line));
        assert_config_was_read();
        free(line);
    }
    assert_ok(parse("--config job/a.txt other"));
    assert_int_equal(settings.sources.count, 1);
    assert_ok(parse_for(&bare_tool, "--config job/a.txt") && parse_for(&bare_tool, "--config job/a.json"));
}

static void a_config_is_read_in_the_encoding_that_is_named(void **state) {
    (void)state;
    put_bytes("utf16", "\xff\xfe-\0-\0t\0e\0x\0t\0=\0\xe9\0\r\0\n\0", 22);
    put_text("windows", "{\"text\": \"\xe9\"}\r");
    assert_refused(parse("--config utf16"), "--text-encoding");
    assert_refused(parse("--config windows"), "--text-encoding");
    assert_refused(parse("--text-encoding klingon"), "--text-encoding");
    assert_ok(parse("--config utf16 --text-encoding UTF-16"));
    assert_string_equal(settings.prompt, "\u00e9");
    assert_ok(parse("--config windows --text-encoding cp1252"));
    assert_string_equal(settings.prompt, "\u00e9");
}

static void mistakes_in_a_config_name_the_file(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{\"learning_rat\": 1}", "c: unknown option --learning_rat; did you mean --learning-rate?"},
        {"{\"repeats\": 0}", "c: --repeats must be at least 1"},
        {"{\"repeats\": [1, 2]}", "--repeats takes one plain value"},
        {"{\"resolution\": [[1]]}", "--resolution takes one plain value"},
        {"{\"command\": \"gc\"}", "unknown option --command"},
        {"{\"config\": \"c\"}", "only one --config"},
        {"{\"repeats\": 1,}", "c is not valid JSON"},
        {"--strict\n\n--repeats\n", "c, line 3: --repeats needs a value"},
        {"--preview = x", "has a space before its ="},
        {"--strict\nrepeats = 3", "c, line 2: 'repeats = 3' is not an argument"},
        {"--strict\nrepeats: 3", "is not an argument"},
        {"\u2014strict", "with two plain hyphens"},
        {"\u200e--strict", "is not an argument"},
        {"\033[1m--strict", "is not an argument"},
        {"```\n--strict\n```", "line 3: '```' is not an argument"},
        {"export REPEATS=3", "is not an argument"},
        {"--strict\n--repeats=0", "c, line 2: --repeats must be at least 1"},
        {"preview = 'C:\\crops'", "is a path on Windows"},
        {"preview = \"C:\\Users\"", "write paths with /"},
        {"[[datasets]]\nresolution = 512", "give a dataset description to dit-bucket"},
        {"python a.py --preview \"$DIR/a\"", "line 1: $DIR/a needs a shell"},
        {"A=$(pwd)\npython a.py --preview $A", "line 2: $A needs a shell"},
        {"python a.py --preview 'a", "a quote is left open"},
        {"python a.py --strict\n  --repeats 2", "line 1: the command ends here"},
        {"python -m a", "runs no .py script"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        put_text("c", cases[i][0]);
        assert_refused(parse("--config c"), cases[i][1]);
    }
}

static void resolved_options_are_a_config_for_any_folder(void **state) {
    (void)state;
    put_text("photos/a.png", "");
    assert_ok(parse(
        "photos --validation-split 0.1 --crop-style corner --memory-budget 5G --model a/b --vae photos"));
    settings.repeats = 4;
    json_t *first = options_to_json(options);
    assert_text(path_absolute("cache"), json_string_value(json_object_get(first, "cache")));
    assert_text(path_absolute("photos"), json_string_value(json_object_get(first, "vae")));
    assert_string_equal(json_string_value(json_object_get(first, "crop_style")), "corner");
    assert_null(json_object_get(first, "threads"));
    assert_ok(directory_create("out", &error) && json_save("out/config.json", first, &error));
    assert_ok(parse("--config out/config.json"));
    assert_true(settings.repeats == 4 && settings.split == 0.1 && settings.runtime.memory_budget == 5 * GIB);
    json_t *second = options_to_json(options);
    assert_true(json_equal(first, second));
    json_decref(first);
    json_decref(second);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(defaults_come_from_the_table),
                                       cmocka_unit_test(every_spelling_is_taken),
                                       scratch_test(mistakes_name_the_flag),
                                       cmocka_unit_test(common_flags_pass_where_they_mean_nothing),
                                       cmocka_unit_test(sizes_are_binary),
                                       scratch_test(every_kind_of_config_says_the_same),
                                       scratch_test(a_config_is_read_in_the_encoding_that_is_named),
                                       scratch_test(mistakes_in_a_config_name_the_file),
                                       scratch_test(resolved_options_are_a_config_for_any_folder)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    options_free(options);
    return failures;
}
