/* Looks up the axes and typed fields of a series. */
#include "model/series.h"

#include <string.h>

const double quantile_levels[QUANTILE_COUNT] = {0, 0.05, 0.25, 0.5, 0.75, 0.95, 1};
const char *const phase_names[PHASE_COUNT] = {"solo", "together"};
const char *const reach_names[REACH_COUNT] = {"near",   "again", "far",     "across",
                                              "nvlink", "all",   "same_nic"};
const char *const multicast_names[MULTICAST_COUNT] = {"unknown", "available", "used", "unavailable",
                                                      "broken"};
const char *const distance_names[DISTANCE_COUNT] = {"unknown", "near", "same_socket",
                                                    "other_socket", "no_cpus"};
const char *const direction_names[DIRECTION_COUNT] = {"send", "receive"};

size_t series_find_size(const struct series *series, uint64_t bytes) {
    size_t low = 0;
    for (size_t high = series->size_count; low < high;) {
        size_t midpoint = (low + high) / 2;
        if (series->sizes[midpoint] < bytes)
            low = midpoint + 1;
        else
            high = midpoint;
    }
    return low;
}

int series_find_phase(const struct series *series, enum phase phase) {
    for (size_t i = 0; !series->target_kind && i < series->phase_count; i++)
        if (series->phases[i] == phase)
            return (int)i;
    return -1;
}

size_t series_find_target(const struct series *series, size_t gpu_index, int32_t numa_node) {
    size_t target_index = 0;
    while (target_index < series->target_count &&
           series_get_numa_node(series, (struct subject){gpu_index, target_index}) != numa_node)
        target_index++;
    return target_index;
}

bool series_has_result(const struct series *series, size_t gpu_index) {
    size_t measurement_count = series_count_gpu_measurements(series);
    return memchr(series->status + gpu_index * measurement_count, STATUS_OK, measurement_count) ||
           (series->timeline &&
            series->timeline_first[gpu_index] < series->timeline_first[gpu_index + 1]);
}

/* An unset entry has the value 0 of its enum. */
static int32_t get_enum_value(const int32_t *values, size_t batch) {
    return values && values[batch] >= 0 ? values[batch] : 0;
}

enum link series_get_link(const struct series *series, size_t batch) {
    return (enum link)get_enum_value(series->link, batch);
}

enum reach series_get_reach(const struct series *series, size_t batch) {
    return (enum reach)get_enum_value(series->reach, batch);
}

enum distance series_get_distance(const struct series *series, size_t batch) {
    return (enum distance)get_enum_value(series->distance, batch);
}

int64_t series_get_throttle_reasons(const struct series *series, size_t batch) {
    return series->throttle_reasons ? series->throttle_reasons[batch] : -1;
}

int32_t series_get_partner(const struct series *series, struct subject subject) {
    size_t index = subject.gpu_index * series->target_count + subject.target_index;
    bool has_partners = series->target_kind == TARGET_PEER || series->target_kind == TARGET_ROUND;
    return has_partners ? series->partner_indices[index] : -1;
}

int32_t series_get_numa_node(const struct series *series, struct subject subject) {
    size_t index = subject.gpu_index * series->target_count + subject.target_index;
    return series->target_kind == TARGET_NUMA_NODE ? series->numa_nodes[index] : -1;
}

const char *series_get_quantity(const struct series *series) {
    return series->latency ? "latency" : "bandwidth";
}

const char *series_get_units(const struct series *series) {
    return series->latency ? "ns" : "GB/s";
}
