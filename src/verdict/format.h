/* The formatting stage, which comes last: nothing in the verdict parses its strings. */
#pragma once

#include "verdict/evaluation.h"

/* Returns a finding as it is printed and stored. Free it with finding_free. */
struct finding format_finding(const struct evaluation *evaluation,
                              const struct pending_finding *pending);
