/* The stages from deviations to findings: diagnose, suppress, attribute and report. */
#pragma once

#include "verdict/evaluation.h"

/* Turns one component's deviations into findings. Those of earlier components, and of the detectors
 * that have run, can suppress them. */
void diagnose_component(struct evaluation *evaluation, enum component component);
