/* Sorts the axes of a series that was read, and unsets its impossible values. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "file/survey_reader.h"
#include "model/modes.h"

/* Far beyond any hardware; most likely bytes per second written for GB/s. */
constexpr float BANDWIDTH_MAX = 1e6F;
/* Likewise for a host link; most likely MB/s. */
constexpr float HOST_LINK_MAX = 2500.0F;
constexpr float LATENCY_MAX = 1e12F;
/* Far below any clock's or link's; keeps every quotient finite. */
constexpr float VALUE_MIN = 1e-12F;

static int compare_sizes(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a;
    uint64_t y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

/* Moves each GPU's measurement i, of `width` bytes, to index permutation[i]. */
static void permute_array(const struct series *series, const size_t *permutation, void *data,
                          size_t width) {
    size_t measurement_count = series_count_gpu_measurements(series);
    if (!data)
        return;
    char *old_data = alloc_zeroed(measurement_count, width);
    for (size_t gpu = 0; gpu < series->gpu_count; gpu++) {
        char *gpu_data = (char *)data + gpu * measurement_count * width;
        memcpy(old_data, gpu_data, measurement_count * width);
        for (size_t i = 0; i < measurement_count; i++)
            memcpy(gpu_data + permutation[i] * width, old_data + i * width, width);
    }
    free(old_data);
}

static void permute_arrays(struct series *series, const size_t *permutation) {
    size_t measurement_count = series_count_gpu_measurements(series);
    FOR_EACH_ARRAY (array)
        if (array_is_measured(array))
            permute_array(series, permutation, array_get_data(array, series),
                          array_get_entry_bytes(array, series));
    for (size_t i = 0; i < series->batch_count - series_count_measurements(series); i++) {
        size_t first = series_get_key(series, series->later_measurements[i]).subject.gpu_index *
                       measurement_count;
        series->later_measurements[i] = first + permutation[series->later_measurements[i] - first];
    }
}

uint64_t *file_sort_sizes(const struct series *series) {
    size_t bytes = series->size_count * sizeof *series->sizes;
    uint64_t *sorted = memcpy(alloc_zeroed(bytes, 1), series->sizes, bytes);
    qsort(sorted, series->size_count, sizeof *sorted, compare_sizes);
    return sorted;
}

static void sort_axes(struct series *series) {
    size_t count = series->size_count;
    uint64_t *sorted = file_sort_sizes(series);
    bool is_reversed = series->phase_count == 2 && series->phases[0] != PHASE_SOLO;
    if (is_reversed || memcmp(sorted, series->sizes, count * sizeof *sorted) != 0) {
        size_t *permutation =
            alloc_zeroed(series_count_gpu_measurements(series), sizeof *permutation);
        for (size_t i = 0; i < series_count_gpu_measurements(series); i++) {
            const uint64_t *found =
                bsearch(&series->sizes[i % count], sorted, count, sizeof *sorted, compare_sizes);
            permutation[i] =
                (is_reversed ? 1 - i / count : i / count) * count + (size_t)(found - sorted);
        }
        permute_arrays(series, permutation);
        free(permutation);
    }
    if (is_reversed) {
        series->phases[0] = PHASE_SOLO;
        series->phases[1] = PHASE_TOGETHER;
    }
    free(series->sizes);
    series->sizes = sorted;
}

static void unset_outside_range(float *values, size_t count, float min_value, float max_value) {
    for (size_t i = 0; values && i < count; i++)
        values[i] = values[i] < min_value || values[i] > max_value ? NAN : values[i];
}

static void unset_values(float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = NAN;
}

static float get_max_value(const struct series *series) {
    const struct mode *mode = mode_find(series->name);
    if (series->latency)
        return LATENCY_MAX;
    /* An integrated GPU may not migrate managed pages at all. */
    bool is_host_link =
        mode && mode->path == PATH_HOST_LINK && !mode_uses_memory(mode, MEMORY_MANAGED);
    return is_host_link ? HOST_LINK_MAX : BANDWIDTH_MAX;
}

/* Why `values` are not a valid measurement, or nullptr. One impossible sample invalidates them all.
 */
static const char *find_sample_error(const struct series *series, const float *values,
                                     float max_value) {
    int present_count = 0;
    int valid_count = 0;
    for (size_t i = 0; i < series->sample_count; i++) {
        present_count += !isnan(values[i]);
        valid_count += (values[i] >= VALUE_MIN) & (values[i] <= max_value);
    }
    if (valid_count < present_count)
        return "the file holds an impossible sample: zero, negative, or far too large for its unit";
    return present_count ? nullptr : "the file holds no sample";
}

static void sanitize_aux_metrics(struct series *series) {
    size_t batch_count = series->batch_count;
    for (enum aux_metric metric = 0; metric < AUX_COUNT; metric++)
        unset_outside_range(series->aux_metrics[metric], batch_count, 0, 1e18F);
    unset_outside_range(series->aux_metrics[AUX_RECEIVED], batch_count, VALUE_MIN,
                        get_max_value(series));
    unset_outside_range(series->aux_metrics[AUX_BUSY_BANDWIDTH], batch_count, VALUE_MIN,
                        BANDWIDTH_MAX);
    unset_outside_range(series->event_time, batch_count * series->sample_count, 0, 1e18F);
    unset_outside_range(series->host_time, batch_count * series->sample_count, 0, 1e18F);
}

void file_sanitize_series(struct survey *survey, struct series *series) {
    sort_axes(series);
    float max_value = get_max_value(series);
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++) {
        float *values = series->values + measurement * series->sample_count;
        const char *reason = series->status[measurement] == STATUS_OK
                                 ? find_sample_error(series, values, max_value)
                                 : nullptr;
        if (reason) {
            struct subject subject = series_get_key(series, measurement).subject;
            bool is_padding = series->target_kind &&
                              (*series_get_target(series, subject) < 0 ||
                               (series->target_kind != TARGET_NUMA_NODE &&
                                (size_t)*series_get_target(series, subject) == subject.gpu_index));
            series->status[measurement] = is_padding ? STATUS_ABSENT : STATUS_UNMEASURED;
            series->reason[measurement] = is_padding ? 0 : survey_add_reason(survey, reason);
        }
        if (series->status[measurement] != STATUS_OK)
            unset_values(values, series->sample_count);
    }
    for (size_t batch = series_count_measurements(series); batch < series->batch_count; batch++)
        if (find_sample_error(series, series->values + batch * series->sample_count, max_value))
            unset_values(series->values + batch * series->sample_count, series->sample_count);
    sanitize_aux_metrics(series);
}
