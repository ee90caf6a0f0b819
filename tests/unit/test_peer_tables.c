// Walks every name of configs/peers/: each takes effect or is named, and so does the key that it competes
// with.
#include "base/document.h"
#include "base/embedded.h"
#include "base/json.h"

#include "tests/unit/peer_configs.h"

static const struct {
    const char *table, *base;
} peers[] = {{"common", XFLUX},
             {"kohya", KOHYA},
             {"kohya", KOHYA_SD3},
             {"simpletuner", TUNER},
             {"simpletuner", "model_family='sd3'\n"},
             {"diffusers", DIFFUSERS},
             {"x-flux", XFLUX}};

static json_t *plain; // the options that the base alone gives

typedef void Check(const char *base, const char *name);

static void for_each_word(const char *base, const json_t *words, Check *check) {
    char *copy = string_copy(words ? json_string_value(words) : ""), *rest = copy;
    for (char *word; (word = strsep(&rest, " \n"));) {
        for (char *wild = word; (wild = strpbrk(wild, "*?"));)
            *wild = 'x';
        if (word[0])
            check(base, word);
    }
    free(copy);
}

// A rule is a list of names, an array of groups with one, or a table of them.
static void for_each_name(const char *base, const json_t *table, const char *rule, Check *check) {
    json_t *names = json_object_get(table, rule), *value;
    const char *name;
    size_t i;
    json_object_foreach(names, name, value) check(base, name);
    json_array_foreach(names, i, value) for_each_word(base, json_object_get(value, "names"), check);
    if (json_is_string(names))
        for_each_word(base, names, check);
}

static json_t *load_table(const char *name) {
    char *path = string_format("configs/peers/%s.toml", name);
    json_t *table;
    assert_ok(document_parse(path, DOCUMENT_TOML, embedded_text(path), &table, NULL, &error));
    free(path);
    return table;
}

static void walk(const char *rule, Check *check) {
    for (int i = 0; i < COUNT_OF(peers); i++) {
        json_t *table = load_table(peers[i].table);
        assert_ok(parse(peers[i].base));
        plain = options_to_json(options);
        for_each_name(peers[i].base, table, rule, check);
        json_decref(plain);
        json_decref(table);
    }
}

// The options that result, or NULL after a fault.
static json_t *resolve(const char *format, ...) __attribute__((format(printf, 1, 2)));
static json_t *resolve(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *config = string_vformat(format, arguments);
    va_end(arguments);
    bool ok = parse(config);
    free(config);
    return ok ? options_to_json(options) : NULL;
}

static bool is_named(const char *name) {
    return remarks_hold(REMARK_NOTE, name) || remarks_hold(REMARK_WARNING, name);
}

static void check_is_refused(const char *base, const char *name) {
    if (resolve("%s%s=7", base, name) || !faults_hold(name) || !faults_hold("would change the result"))
        fail_msg("%s is not refused", name);
}

static void check_is_inert(const char *base, const char *name, RemarkKind kind) {
    json_t *after = resolve("%s%s='hf_secret'", base, name);
    if (!json_equal(plain, after) || !remarks_hold(kind, name))
        fail_msg("%s changes an option, or is not named", name);
    assert_false(is_named("hf_secret"));
    json_decref(after);
}

static void check_is_warned_of(const char *base, const char *name) {
    check_is_inert(base, name, REMARK_WARNING);
}

static void check_is_noted(const char *base, const char *name) {
    check_is_inert(base, name, REMARK_NOTE);
}

// `name` moves `option` from `before` to `after`. With the option itself set to `before` too, one must be
// named.
static void check_rival(const char *config, const char *name, const char *option, const json_t *before,
                        const json_t *after) {
    char *text = json_to_text(before, false);
    json_t *both = resolve("%s\n%s=%s", config, option, text), *result = json_object_get(both, option);
    if (((json_equal(result, after) && !is_named(option)) || (json_equal(result, before) && !is_named(name))))
        fail_msg("neither %s nor %s is named", name, option);
    json_decref(both);
    free(text);
}

static void check_takes_effect(const char *base, const char *name) {
    static const char *const values[] = {"7", "true", "'weight_decay=0.5'", "'mode'"};
    // These ask for what the base does anyway, for a command, or for the 8-bit form of the optimizer's value.
    if (strstr(base, name) ||
        name_position(name, "network_train_unet_only|disable_multiline_split|disable_sampling|validation_"
                            "disable|huggingface_repo_id|use_8bit_adam") >= 0)
        return;
    for (int i = 0; i < COUNT_OF(values); i++) {
        char *config = string_format("%s%s=%s", base, name, values[i]);
        json_t *after = resolve("%s", config), *value;
        if (json_equal(plain, after) && !is_named(name))
            fail_msg("%s=%s passes in silence after %s", name, values[i], base);
        const char *option;
        json_t *set = json_object(); // the options that `name` moves
        json_object_foreach(after, option, value) {
            const json_t *earlier = json_object_get(plain, option);
            if (earlier && !json_equal(earlier, value) && !strstr(config, option) &&
                options_given(options, option) && !options_find(options, option)->is_implied)
                json_object_set(set, option, value);
        }
        json_object_foreach(set, option, value)
            check_rival(config, name, option, json_object_get(plain, option), value);
        json_decref(set);
        json_decref(after);
        free(config);
    }
}

static void refused_names_are_faults(void **state) {
    (void)state;
    walk("refused", check_is_refused);
}

static void other_names_change_nothing_and_are_named_without_their_values(void **state) {
    (void)state;
    walk("unused", check_is_warned_of);
    walk("not_needed", check_is_noted);
}

static void translated_names_take_effect_and_their_rivals_are_named(void **state) {
    (void)state;
    walk("renamed", check_takes_effect);
    walk("interpreted", check_takes_effect);
}

static json_t *seen;

static void check_is_new(const char *table, const char *name) {
    if (json_object_get(seen, name))
        fail_msg("%s has two rules for %s", table, name);
    json_object_set_new(seen, name, json_true());
}

static void check_is_not_ours(const char *base, const char *name) {
    (void)base;
    if (options_use_of(options, name) != USE_UNKNOWN)
        fail_msg("%s is an option here, and so is needed", name);
}

static void a_name_has_one_rule(void **state) {
    (void)state;
    static const char *const rules[] = {"renamed", "interpreted", "refused", "unused", "not_needed"};
    for (int i = 0; i < COUNT_OF(peers); i++) {
        json_t *table = load_table(peers[i].table);
        seen = json_object();
        for (int j = 0; j < COUNT_OF(rules); j++)
            for_each_name(peers[i].table, table, rules[j], check_is_new);
        json_decref(seen);
        json_decref(table);
    }
    walk("not_needed", check_is_not_ours);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(refused_names_are_faults),
        scratch_test(other_names_change_nothing_and_are_named_without_their_values),
        scratch_test(translated_names_take_effect_and_their_rivals_are_named),
        scratch_test(a_name_has_one_rule)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    options_free(options);
    return failures;
}
