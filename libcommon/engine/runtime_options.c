#include "engine/runtime_options.h"

#include "engine/runtime.h"

const Option runtime_options[] = {
    {"device", OPTION_STRING, offsetof(RuntimeOptions, device), .initial = "auto",
     .value_name = "auto|cpu|cuda[:N]", .help = "where to compute"},
    {"mixed-precision", OPTION_CHOICE, offsetof(RuntimeOptions, mixed_precision), .initial = "auto",
     .choices = "auto|bf16|fp16|no", .help = "the type of the products; no is fp32 throughout"},
    {"memory-budget", OPTION_SIZE, offsetof(RuntimeOptions, memory_budget), .above_min = true,
     .help = "such as 8G: device memory on a GPU, peak resident size on a CPU (default: what is free)"},
    {"plan", OPTION_FLAG, offsetof(RuntimeOptions, plan),
     .help = "print the memory plan and stop, reading no weights"},
    {"gpu", OPTION_STRING, offsetof(RuntimeOptions, gpu), .value_name = "NAME",
     .help = "with --plan: plan for this card, such as rtx-4090, whether or not it is here"},
    {"threads", OPTION_INT, offsetof(RuntimeOptions, threads), .max = MAX_THREADS},
    {0}};
