/* The estimated duration of a run, for a scheduler's time limit. */
#pragma once

#include "run/plan.h"

struct job_shape {
    unsigned nodes;
    unsigned node_gpus; /* GPU count of the largest node */
};

struct estimate {
    double run;   /* approximate seconds on healthy hardware */
    double limit; /* time limit in seconds, including slow links, retests and hangs */
};

struct estimate estimate_run(const struct request *request, struct job_shape shape);
