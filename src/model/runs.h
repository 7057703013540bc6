/* The runs of a merged survey, and the log of their summaries. */
#pragma once

#include <stdint.h>

#include "base/string_table.h"
#include "base/vector.h"

/* The root attributes that a run keeps in a merged file. */
constexpr size_t RUN_ATTRIBUTE_COUNT = 10;
extern const char *const run_attribute_names[RUN_ATTRIBUTE_COUNT];

struct run_info {
    char id[17];                           /* a hash of the run's content, in hexadecimal */
    double time;                           /* its start in s since 1970, or NaN */
    bool is_complete;                      /* a checkpoint is older than its run's final file */
    char *attributes[RUN_ATTRIBUTE_COUNT]; /* owned, and never nullptr; the first is `created` */
};
typedef VECTOR(struct run_info) run_vector;

/* A deep copy. */
struct run_info run_info_copy(const struct run_info *run);
void runs_free(run_vector *runs);
/* A total order, oldest first: by `created`, then `time`, then completeness, then `id`. */
int run_info_compare(const struct run_info *a, const struct run_info *b);

/* One GPU in one run. */
struct run_log_entry {
    int32_t device; /* into run_log.devices */
    int32_t run;    /* into survey.runs */
};

/* The median of each mode and variant (see pool.h) at its largest size, for each GPU and run. */
struct run_log {
    struct string_table devices; /* "NODE\tUUID" */
    struct string_table columns; /* "MODE\tVARIANT\tUNITS\tSIZE" */
    VECTOR(struct run_log_entry) entries;
    float *medians; /* [entry][column]; NaN where the run has none */
};

/* Accepts nullptr. */
void run_log_free(struct run_log *log);
