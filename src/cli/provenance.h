/* How, when and with what a survey was made. */
#pragma once

#include <time.h>

#include "cli/options.h"
#include "model/survey.h"

constexpr size_t MPI_VERSION_LENGTH_MAX = 128;

struct provenance {
    const struct options *options;
    time_t created;
    double start; /* by clock_get_monotonic() */
    char mpi_version[MPI_VERSION_LENGTH_MAX];
    struct string_table rules; /* of --rules */
};

/* Records the start time of a run. `options` must outlive the result. */
struct provenance provenance_start(const struct options *options);

/* Sets the survey's provenance attributes and rules. `provenance` is a `struct provenance *`. */
void provenance_annotate(struct survey *survey, const void *provenance);
