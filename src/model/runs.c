/* Copies, orders and frees the descriptions of runs. */
#include "model/runs.h"

#include <math.h>
#include <string.h>

#include "base/order.h"

const char *const run_attribute_names[RUN_ATTRIBUTE_COUNT] = {
    "created",          "label",        "command",     "profile",      "passes",
    "bwsurvey_version", "cuda_version", "mpi_version", "nccl_version", "slurm_job_id"};

struct run_info run_info_copy(const struct run_info *run) {
    struct run_info copy = *run;
    for (size_t i = 0; i < RUN_ATTRIBUTE_COUNT; i++)
        copy.attributes[i] = string_format("%s", run->attributes[i]);
    return copy;
}

void runs_free(run_vector *runs) {
    VECTOR_FOR_EACH (run, runs)
        for (size_t i = 0; i < RUN_ATTRIBUTE_COUNT; i++)
            free(run->attributes[i]);
    VECTOR_FREE(runs);
}

int run_info_compare(const struct run_info *a, const struct run_info *b) {
    ORDER_BY(strcmp(a->attributes[0], b->attributes[0]), 0);
    ORDER_BY(fmax(a->time, 0), fmax(b->time, 0));
    ORDER_BY(a->is_complete, b->is_complete);
    return strcmp(a->id, b->id);
}

void run_log_free(struct run_log *log) {
    if (!log)
        return;
    string_table_free(&log->devices);
    string_table_free(&log->columns);
    VECTOR_FREE(&log->entries);
    free(log->medians);
    free(log);
}
