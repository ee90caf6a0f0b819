// Compares every op of a back end with the reference, and the reference's gradients with finite differences.
// It prints TAP, a line for each op. A failure or a fallback names its case, which a filter can then run
// alone.
#include "base/memory.h"
#include "tests/ops/trial.h"

#include <stdio.h>

static const char usage[] =
    "usage: test-ops [--device cpu|cuda[:N]|reference] [--seed N] [--quick] [--no-far|--far] [--list] "
    "[FILTER]\n"
    "  FILTER    run the cases whose names contain this text, such as attention_backward/\n"
    "  --quick   run each case and choice of types in one layout, and once\n"
    "  --no-far  leave out the layout that needs 8.25 GiB of the device's address space\n"
    "  --far     run only that layout: a fault in a library there would fail all later cases\n"
    "  --list    print the names of the cases\n";

static const char *const layout_names[LAYOUT_COUNT] = {"dense", "padded", "odd", "mixed", "far"};
static const char *const cpu_levels[] = {"baseline", "avx2", "avx512", "bf16", "onednn"};

typedef struct {
    const char *device, *filter;
    uint64_t seed;
    bool quick, no_far, only_far, list;
} Options;

typedef struct {
    const char *name;
    Device *device;
    Device *twin; // must give the same bits: on a CPU, it has another number of threads
    int runs, failures;
} Target;

typedef struct {
    Options options;
    Target targets[COUNT_OF(cpu_levels)];
    int target_count;
    void *far_memory; // the first target's; several targets are all on the host
    int lines, failed_lines;
} Suite;

static bool parse(int argc, char **argv, Options *options) {
    *options = (Options){.device = "cpu", .filter = "", .seed = 1};
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--device") == 0 && i + 1 < argc)
            options->device = argv[++i];
        else if (strcmp(argv[i], "--seed") == 0 && i + 1 < argc)
            options->seed = strtoull(argv[++i], NULL, 10);
        else if (strcmp(argv[i], "--quick") == 0)
            options->quick = true;
        else if (strcmp(argv[i], "--no-far") == 0)
            options->no_far = true;
        else if (strcmp(argv[i], "--far") == 0)
            options->only_far = true;
        else if (strcmp(argv[i], "--list") == 0)
            options->list = true;
        else if (argv[i][0] != '-' && !*options->filter)
            options->filter = argv[i];
        else
            return false;
    }
    return !(options->no_far && options->only_far);
}

static bool open_cpu_level(Suite *suite, const char *level, Error *error) {
    Target *target = &suite->targets[suite->target_count++];
    *target = (Target){.name = level};
    setenv("DIT_CPU", level, 1);
    if (!device_open("cpu", 3, &target->device, error))
        return false;
    if (!strstr(target->device->info.name, level)) {
        printf("ok %d - %s # SKIP not available here\n", ++suite->lines, level);
        device_close(target->device);
        suite->target_count--;
        return true;
    }
    target->twin = target->device;
    // oneDNN divides its sums by the number of threads.
    return strcmp(level, "onednn") == 0 || device_open("cpu", 1, &target->twin, error);
}

static bool open_targets(Suite *suite, Error *error) {
    if (strcmp(suite->options.device, "cpu") == 0) {
        for (int i = 0; i < COUNT_OF(cpu_levels); i++)
            if (!open_cpu_level(suite, cpu_levels[i], error))
                return false;
        if (!suite->target_count)
            return fail(error, "the CPU back end reports none of its instruction levels");
    } else {
        Target *target = &suite->targets[suite->target_count++];
        target->name = suite->options.device;
        if (!device_open(target->name, 0, &target->device, error))
            return false;
        target->twin = target->device;
    }
    Device *first = suite->targets[0].device;
    if (!suite->options.no_far && !first->api->allocate(first, FAR_BYTES, &suite->far_memory, error)) {
        printf("ok %d - offsets past 2^31 # SKIP %s\n", ++suite->lines, error->message);
        suite->far_memory = NULL;
    }
    return true;
}

static void close_targets(Suite *suite) {
    if (suite->far_memory)
        suite->targets[0].device->api->release(suite->targets[0].device, suite->far_memory);
    for (Target *target = suite->targets; target < suite->targets + suite->target_count; target++) {
        if (target->twin != target->device)
            device_close(target->twin);
        device_close(target->device);
    }
}

static void print_case(const char *where, const Problem *problem, const char *how, const char *message) {
    OpCall call = problem->before;
    printf("# %s: %s, %s, types", where, problem->source->name, how);
    for (int i = 0; i < OPERAND_COUNT; i++)
        if (call_operand(&call, i)->rows)
            printf(" %s", dtype_name(call_operand(&call, i)->type));
    printf(": %s\n", message);
}

static bool can_run(const DeviceInfo *info, const OpCall *call) {
    return info->kind != DEVICE_CUDA || info->has_bf16 || !op_multiplies(call->kind) ||
           call->in[0].type != DTYPE_BF16;
}

// Another path then gives the right values, but it is our kernel that is under test.
static bool blames_own_kernel(const char *fallback) {
    return strstr(fallback, "wrong values") && !strstr(fallback, "cuBLASLt gives") &&
           !strstr(fallback, "cuDNN gives");
}

static void run_trial(Target *target, Trial trial, const Problem *problem, bool twice) {
    if (!can_run(&target->device->info, &problem->before))
        return;
    Error error;
    uint64_t digest, again;
    trial.device = target->device;
    trial.poison = 0xff; // NaN in every type
    bool ok = trial_run(&trial, problem, &digest, &error);
    // Only this op has a faster engine whose bits may vary.
    DeviceInfo *info = &target->device->info;
    info->deterministic = info->kind == DEVICE_CUDA && problem->before.kind == OP_ATTENTION_BACKWARD;
    ok = ok && (!info->deterministic || trial_run(&trial, problem, &digest, &error));
    if (ok && twice) {
        trial.device = target->twin;
        trial.poison = 0x47;
        ok = trial_run(&trial, problem, &again, &error) &&
             (again == digest || fail(&error, "a second run gave other bits"));
    }
    info->deterministic = false;
    if (ok && blames_own_kernel(target->device->missing_fast_path))
        ok = fail(&error, "%s", target->device->missing_fast_path);
    target->runs++;
    if (!ok && target->failures++ < 10)
        print_case(target->name, problem, layout_names[trial.layout], error.message);
    if (target->device->missing_fast_path[0])
        print_case("fallback", problem, layout_names[trial.layout], target->device->missing_fast_path);
    target->device->missing_fast_path[0] = '\0';
}

// `turn` counts problems, and spreads over them the layouts that not every problem runs in.
static void run_problem(Suite *suite, const Problem *problem, unsigned turn) {
    const Case *c = problem->source;
    Layout chosen = (Layout)((turn + turn / LAYOUT_FAR) % LAYOUT_FAR);
    for (Layout layout = 0; layout < LAYOUT_COUNT; layout++) {
        bool wanted = layout == chosen || (!suite->options.quick && (!c->large || layout == LAYOUT_DENSE));
        if (layout == LAYOUT_FAR ? !c->far || !suite->far_memory : !wanted || suite->options.only_far)
            continue;
        Trial trial = {.layout = layout, .variation = turn, .far_memory = suite->far_memory};
        for (int t = 0; t < suite->target_count; t++)
            run_trial(&suite->targets[t], trial, problem, layout == chosen && !suite->options.quick);
    }
}

// Every mix of fp32 and bf16. In fp16: every letter, and one letter beside fp32 or bf16, a different one from
// case to case.
static bool is_wanted(const Case *c, unsigned types, unsigned used, unsigned number) {
    unsigned bf16 = types & ((1u << TYPE_LETTERS) - 1), fp16 = types >> TYPE_LETTERS;
    if (!fp16)
        return !(bf16 & ~used) && (!c->large || bf16 == 0 || bf16 == used);
    if (fp16 == used)
        return !bf16;
    unsigned letter = 1u << number % (unsigned)__builtin_popcount(used | 1);
    // A product's output has its operands' type or fp32.
    bool beside_bf16 = number / 4 % 2 && !op_multiplies(c->kind);
    return !c->large && fp16 == (letter & used) && bf16 == (beside_bf16 ? used & ~letter : 0);
}

static void run_case(Suite *suite, const Case *c, unsigned number, Target *gradients) {
    unsigned used = problem_type_bits(c), turn = number + (unsigned)suite->options.seed;
    for (unsigned types = 0; types < 1u << 2 * TYPE_LETTERS; types++) {
        if (!is_wanted(c, types, used, number))
            continue;
        Problem problem = problem_make(c, types, suite->options.seed << 32 | number);
        run_problem(suite, &problem, turn++);
        if (types == 0 && problem_has_gradient(c)) {
            Error error;
            gradients->runs++;
            if (!problem_check_gradient(&problem, &error)) {
                gradients->failures++;
                print_case(gradients->name, &problem, "dense", error.message);
            }
        }
        problem_free(&problem);
    }
}

static void report(Suite *suite, Target *target, OpKind kind) {
    if (!target->runs)
        return;
    printf("%s %d - %s: %s, %d runs\n", target->failures ? "not ok" : "ok", ++suite->lines, target->name,
           op_name(kind), target->runs);
    suite->failed_lines += target->failures > 0;
    target->runs = target->failures = 0;
}

static bool run_cases(Suite *suite, const CaseList *cases, Error *error) {
    const Options *options = &suite->options;
    int total = 0;
    for (OpKind kind = 0; kind < OP_COUNT; kind++) {
        Target gradients = {.name = "finite differences"};
        int matches = 0;
        for (const Case *c = cases->items; c < cases->items + cases->count; c++) {
            if (c->kind != kind || !strstr(c->name, options->filter) || (options->only_far && !c->far))
                continue;
            matches++;
            if (options->list)
                puts(c->name);
            else
                run_case(suite, c, (unsigned)(c - cases->items), &gradients);
        }
        if (!matches && !*options->filter && !options->only_far)
            return fail(error, "the table has no case for %s", op_name(kind));
        for (int t = 0; t < suite->target_count; t++)
            report(suite, &suite->targets[t], kind);
        report(suite, &gradients, kind);
        total += matches;
    }
    return total > 0 || fail(error, "no case has '%s' in its name; see --list", options->filter);
}

int main(int argc, char **argv) {
    Suite suite = {0};
    if (!parse(argc, argv, &suite.options)) {
        (void)fputs(usage, stderr);
        return STATUS_USAGE;
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    Error error;
    CaseList cases = cases_list();
    bool ok = (suite.options.list || open_targets(&suite, &error)) && run_cases(&suite, &cases, &error);
    if (!ok)
        printf("not ok %d - %s\n", ++suite.lines, error.message);
    if (!suite.options.list)
        printf("1..%d\n", suite.lines);
    close_targets(&suite);
    free(cases.items);
    return ok && !suite.failed_lines ? STATUS_DONE : STATUS_FAILED;
}
