#include "tests/sim/device/fiber.h"

#include "base/memory.h"
#include "tests/sim/device/report.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

// swapcontext makes a system call at each switch, and is some twenty times slower.
#if defined(__x86_64__) && !defined(SIM_PORTABLE_FIBERS)
#define HAND_WRITTEN_SWITCH
#endif

#define STACK_BYTES (128 * KIB)

struct SimFiber {
#ifdef HAND_WRITTEN_SWITCH
    void **stack_pointer;
#else
    ucontext_t context;
#endif
    void (*entry)(void);
    const void *stack;
    size_t stack_bytes;
};

static SimFiber host;
static SimFiber *leaving, *entering;

#ifdef __SANITIZE_ADDRESS__
#define announce_switch(saved, to) __sanitizer_start_switch_fiber(saved, (to)->stack, (to)->stack_bytes)
#define confirm_switch(saved) __sanitizer_finish_switch_fiber(saved, &leaving->stack, &leaving->stack_bytes)
#else
#define announce_switch(saved, to) ((void)(saved))
#define confirm_switch(saved) ((void)(saved))
#endif

static void enter_fiber(void) {
    confirm_switch(NULL);
    entering->entry();
}

#ifdef HAND_WRITTEN_SWITCH
enum { SAVED_REGISTERS = 6 };

void sim_swap_stacks(void ***from, void **to) __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n"
        ".globl sim_swap_stacks\n"
        ".hidden sim_swap_stacks\n"
        ".type sim_swap_stacks, @function\n"
        "sim_swap_stacks:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi)\n"
        "mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n"
        ".popsection");

// As if it had been suspended just before enter_fiber, which finds a null return address.
static void prepare_stack(SimFiber *fiber, char *stack) {
    void **top = (void **)(stack + fiber->stack_bytes);
    top[-2] = (void *)enter_fiber;
    fiber->stack_pointer = top - 2 - SAVED_REGISTERS;
}

static void swap(SimFiber *from, SimFiber *to) {
    sim_swap_stacks(&from->stack_pointer, to->stack_pointer);
}
#else
static void prepare_stack(SimFiber *fiber, char *stack) {
    getcontext(&fiber->context);
    fiber->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = fiber->stack_bytes};
    makecontext(&fiber->context, enter_fiber, 0);
}

static void swap(SimFiber *from, SimFiber *to) {
    swapcontext(&from->context, &to->context);
}
#endif

SimFiber *sim_fiber_create(void (*entry)(void)) {
    static int64_t created;
    int64_t guard_bytes = getpagesize();
    char *pages = mmap(NULL, guard_bytes + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + guard_bytes, STACK_BYTES, PROT_READ | PROT_WRITE) != 0)
        sim_stop("cannot map a thread's stack");
    SimFiber *fiber = NEW(SimFiber, 1);
    fiber->entry = entry;
    fiber->stack = pages + guard_bytes;
    fiber->stack_bytes = STACK_BYTES - created++ % 32 * 320; // spreads a warp's frames over the cache's sets
    prepare_stack(fiber, pages + guard_bytes);
    return fiber;
}

SimFiber *sim_fiber_host(void) {
    return &host;
}

void sim_fiber_switch(SimFiber *from, SimFiber *to) {
    void *saved = NULL;
    leaving = from;
    entering = to;
    announce_switch(&saved, to);
    swap(from, to);
    confirm_switch(saved);
}
