/* The part of NVTX that the stand-in implements, in ranges.c. */
#pragma once

int nvtxRangePushA(const char *name);
int nvtxRangePop(void);
