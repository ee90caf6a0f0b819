// Time, for rates and waits.
#pragma once

// Seconds since some fixed moment; never goes back.
double clock_seconds(void);

// Returns early if a signal is caught.
void clock_sleep(double seconds);
