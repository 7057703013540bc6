/* How a stage runs its steps. */
#pragma once

#include "run/collector.h"

/* The coordinator's interface to a stage. */
struct step_dispatcher {
    struct collector *collector;
    void *context;
    /* Runs `step` on the GPUs that are `is_selected`, each with its entry of `tasks`. */
    void (*run)(void *context, struct step step, const bool *is_selected, const void *tasks,
                size_t task_size, struct step_destination destination);
};
