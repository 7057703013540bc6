/* The functions of series.h that allocate or convert arrays through the table in arrays.c. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "model/arrays.h"

struct series *series_new(const struct series *shape, size_t gpu_count) {
    struct series *series = alloc_zeroed(1, sizeof *series);
    *series = (struct series){
        .latency = shape->latency,
        .sustained = shape->sustained,
        .target_kind = shape->target_kind,
        .gpu_count = gpu_count,
        .target_count = shape->target_kind ? shape->target_count : 1,
        .phase_count = shape->target_kind ? 1 : shape->phase_count,
        .size_count = shape->size_count,
        .sample_count = shape->sample_count,
        .phases = {shape->phases[0], shape->phases[1]},
        .sizes = alloc_zeroed(shape->size_count, sizeof *series->sizes),
    };
    STRING_COPY(series->name, shape->name);
    memcpy(series->sizes, shape->sizes, shape->size_count * sizeof *series->sizes);
    series->batch_count = series->batch_capacity = series_count_measurements(series);
    FOR_EACH_ARRAY (array)
        if (array->extent == PER_SUBJECT ? series->target_kind != TARGET_NONE
                                         : array->flags & ARRAY_ALWAYS)
            array_allocate(array, series);
    return series;
}

void series_free(struct series *series) {
    FOR_EACH_ARRAY (array) {
        free(array_get_data(array, series));
        free(series->group_medians[array - arrays]);
    }
    free(series->sizes);
    free(series->later_measurements);
    free(series->timeline);
    free(series->timeline_first);
    free(series);
}

float series_get_aux(const struct series *series, enum aux_metric metric, size_t batch) {
    return series->aux_metrics[metric]
               ? series->aux_metrics[metric][batch]
               : (float)array_get_value(array_find_aux(metric), series, batch);
}

void series_set_aux(struct series *series, enum aux_metric metric, size_t batch, float value) {
    array_set_value(array_find_aux(metric), series, batch, value);
}

void series_set_start_time(struct series *series, size_t batch, double time) {
    array_set_value(array_find("start_time"), series, batch, time);
}

size_t series_add_batch(struct series *series, size_t measurement) {
    size_t batch = series->batch_count, later_index = batch - series_count_measurements(series);
    if (batch == series->batch_capacity)
        arrays_extend(series, batch + later_index + 1);
    series->batch_count++;
    series->later_measurements[later_index] = measurement;
    series->status[batch] = STATUS_OK;
    series->is_summarized = false;
    return batch;
}

void series_add_target(struct series *series) {
    struct series shape = *series;
    shape.target_count++;
    struct series *extended = series_new(&shape, series->gpu_count);
    memset(extended->status, STATUS_ABSENT, series_count_measurements(extended));
    FOR_EACH_ARRAY (array) {
        const char *old_data =
            array->flags & ARRAY_DERIVED ? nullptr : array_get_data(array, series);
        size_t target_bytes = array_get_entry_bytes(array, series) *
                              (array->extent == PER_BATCH ? series->size_count : 1);
        for (size_t gpu_index = 0; old_data && gpu_index < series->gpu_count; gpu_index++)
            memcpy((char *)array_allocate(array, extended) +
                       gpu_index * extended->target_count * target_bytes,
                   old_data + gpu_index * series->target_count * target_bytes,
                   series->target_count * target_bytes);
    }
    shape = *series;
    *series = *extended;
    *extended = shape;
    series_free(extended);
}
