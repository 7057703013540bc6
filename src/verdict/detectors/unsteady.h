/* Detects high dispersion within a batch or between two batches, which a median hides. */
#pragma once

#include "verdict/evaluation.h"

/* Run it after the GPUs' other findings: a GPU that has failed gets no warning. */
void unsteady_detect_dispersion(struct evaluation *evaluation);
