/* A step: a unit of work that rank 0 dispatches and all nodes run simultaneously. */
#pragma once

#include "run/rank.h"

enum step_kind : uint8_t {
    STEP_OPEN,
    STEP_COSTS,
    STEP_EXPORT,
    STEP_SOLO,
    STEP_TOGETHER,
    STEP_NUMA,
    STEP_PAIRS,
    STEP_BACKGROUND, /* starts the samples of a later STEP_TOGETHER; see measure/background.h */
    STEP_SOAK,       /* see soak_stage.h */
    STEP_READ_HEALTH,
    STEP_MIGRATE,
    STEP_COUNT_MIGRATION,
    STEP_NETWORK, /* see network_step.h */
};

struct step {
    enum step_kind kind;
    struct measurement_params params;
    struct soak_schedule schedule;
    bool is_selected[NODE_GPUS_MAX]; /* [slot]: the GPU participates */
};
