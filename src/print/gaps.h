/* The missing measurements of a survey, grouped by status and reason. */
#pragma once

#include "base/vector.h"
#include "model/survey.h"

typedef VECTOR(size_t) index_set;

struct gap {
    enum status status;
    const char *reason;
    bool is_gpu_fault; /* a fault that ended its GPUs' measurements, with those that were lost to it
                        */
    size_t measurement_count;
    index_set gpu_indices,
        mode_indices; /* sorted and unique; mode indices refer to survey.series */
};

/* GPU faults first, skipped measurements last */
typedef VECTOR(struct gap *) gap_vector;

/* The result refers to strings of `survey`. Release it with gaps_free. */
gap_vector gaps_collect(const struct survey *survey);
void gaps_free(gap_vector *gaps);
