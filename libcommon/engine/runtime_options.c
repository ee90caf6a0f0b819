#include "engine/runtime_options.h"

#include "engine/runtime.h"

#define AT(field) offsetof(RuntimeOptions, field)

const Option runtime_options[] = {
    {"device", OPTION_STRING, AT(device), "auto", .value_name = "auto|cpu|cuda[:N]",
     .help = "where to compute"},
    {"mixed-precision", OPTION_CHOICE, AT(mixed_precision), "auto", .choices = "auto|bf16|fp16|no",
     .help = "the type of the products; no is fp32 throughout"},
    {"memory-budget", OPTION_SIZE, AT(memory_budget), .above_min = true,
     .help = "such as 8G: device memory on a GPU, peak resident size on a CPU (default: what is free)"},
    {"host-memory", OPTION_SIZE, AT(host_memory), .above_min = true,
     .help =
         "the host memory that a GPU run may use, all its ranks on a host together (default: what is free, "
         "or 32G a GPU with --gpu)"},
    {"plan", OPTION_FLAG, AT(plan), .help = "print the plan and stop, reading no weights"},
    {"gpu", OPTION_STRING, AT(gpu), .value_name = "NAME",
     .help = "with --plan: plan for this card, such as rtx-4090, whether or not it is here"},
    {"threads", OPTION_INT, AT(threads), .max = MAX_THREADS},
    {0}};
