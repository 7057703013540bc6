/* Detects a region of device memory that stayed slow when device_scan remeasured it. */
#pragma once

#include "verdict/evaluation.h"

void scan_detect_slow_regions(struct evaluation *evaluation);
