/* Detects errors, hangs, crashes, corruption and missing results, from the recorded statuses. */
#pragma once

#include "verdict/evaluation.h"

void faults_detect_from_statuses(struct evaluation *evaluation);
