/* Periodic saving of a survey in progress. */
#pragma once

#include "base/error.h"
#include "model/survey.h"

struct checkpoint {
    const char *path;
    bool replace;
    /* Keeps the existing file at `path` until the survey has a result or a fault, or ends. */
    bool preserves_file;
    const struct survey *baseline; /* summarized, or nullptr; each save stores its evidence */
    /* Callback that adds the provenance attributes. */
    void (*annotate)(struct survey *survey, const void *context);
    const void *context;
    void (*add_advice)(struct survey *survey); /* called for a complete survey; or nullptr */

    struct survey *survey;
    double start_time;    /* of the first save, in s since 1970 */
    bool changed;         /* since the last save */
    double next_time;     /* earliest monotonic time of the next save */
    double min_interval;  /* seconds between saves; values under 1 have no effect */
    double total_seconds; /* time spent in all saves */
    bool saved;           /* the last save succeeded */
    struct error failure;
};

/* Summarizes, evaluates and writes the survey. Sets `saved`, and `failure` on an error. */
void checkpoint_save(struct checkpoint *checkpoint);

/* Calls checkpoint_save if `changed` is set and `next_time` has passed. */
void checkpoint_save_if_due(struct checkpoint *checkpoint);
