// Stacks that take turns on one thread.
#pragma once

typedef struct SimFiber SimFiber;

// Runs `entry`, which never returns, when it is first switched to. Fibers last as long as the process.
SimFiber *sim_fiber_create(void (*entry)(void));
// Stands for the caller's own stack.
SimFiber *sim_fiber_host(void);
// Suspends `from`, which is running.
void sim_fiber_switch(SimFiber *from, SimFiber *to);
