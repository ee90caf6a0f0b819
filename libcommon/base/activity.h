// A heartbeat counter, by which another thread tells a slow process from a hung one.
#pragma once

#include <stdint.h>

// From any thread, for each op that is run and each piece of a file that is moved.
void activity_note(void);
int64_t activity_count(void);
