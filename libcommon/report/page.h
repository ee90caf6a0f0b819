// validation/index.html: one file that needs no network, server or script. Its pictures are links.
#pragma once

#include "report/history.h"

// The page in the folder of history number `own`, which shows the other runs beside that one. The caller
// frees it.
char *page_text(const History *histories, int count, int own);
