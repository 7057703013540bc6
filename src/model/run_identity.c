/* Derives a run's identifier and start time. */
#include "model/run_identity.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "model/columns.h"
#include "model/hash.h"

static uint64_t add_string(uint64_t hash, const char *string) {
    return hash_add_bytes(hash, string, strlen(string) + 1);
}

/* All NaN bit patterns hash to the same value. */
static uint64_t add_number(uint64_t hash, float number) {
    number = isnan(number) ? -1 : number;
    return hash_add_bytes(hash, &number, sizeof number);
}

uint64_t run_hash_content(const struct survey *survey) {
    uint64_t hash = add_number(HASH_INITIAL, survey->complete);
    const struct gpu_record unknown = gpu_record_make_unknown();
    for (const struct gpu_record *gpu = survey->gpus; gpu < survey->gpus + survey->gpu_count; gpu++)
        /* Default values are left out, so that a new column does not change old files' hashes. */
        for (const struct column *column = gpu_columns; column < gpu_columns + gpu_column_count;
             column++)
            if (!(column->flags & COLUMN_DERIVED) && !column->repetition &&
                !column_is_equal(column, gpu, &unknown, 0))
                hash = column->type == COLUMN_STRING
                           ? add_string(hash, column_get_field(column, gpu, 0))
                           : add_number(add_string(hash, column->name),
                                        (float)column_get_number(column, gpu, 0));
    for (size_t i = 0; i < survey->series_count; i++) {
        const struct series *series = survey->series[i];
        hash = hash_add_bytes(add_string(hash, series->name), series->sizes,
                              series->size_count * sizeof *series->sizes);
        for (size_t batch = 0; batch < series->batch_count; batch++)
            hash = add_number(hash, series->status[batch] == STATUS_OK
                                        ? series->values[batch * series->sample_count]
                                        : (float)series->status[batch]);
    }
    return hash;
}

double run_find_start_time(const struct survey *survey) {
    double time = strtod(survey_get_attribute(survey, "start_time"), nullptr);
    if (time > 0)
        return time;
    time = NAN;
    for (size_t i = 0; i < survey->series_count; i++) {
        const struct series *series = survey->series[i];
        for (size_t batch = 0; series->start_time && batch < series->batch_count; batch++)
            time = fmin(time, series->start_time[batch]);
    }
    return isnan(time) && survey->file_time > 0 ? survey->file_time : time;
}

struct run_info run_identify(const struct survey *survey, uint64_t content_hash,
                             const char *created) {
    bool is_merged = *survey->gpus[0].created;
    struct run_info run = {.time = is_merged ? NAN : run_find_start_time(survey),
                           .is_complete = survey->complete || is_merged};
    snprintf(run.id, sizeof run.id, "%016" PRIx64, add_string(content_hash, created));
    for (size_t i = 0; i < RUN_ATTRIBUTE_COUNT; i++)
        run.attributes[i] =
            (char *)(i ? survey_get_attribute(survey, run_attribute_names[i]) : created);
    return run;
}
