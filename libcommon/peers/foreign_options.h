// Lets the option parser read other trainers' config files, and explain their flags.
#pragma once

#include "cli/toolchain.h"

extern const ForeignOptions peer_options;
