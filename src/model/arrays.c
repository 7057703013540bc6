/* The table of a series' arrays, and the operations that apply to all of them. */
#include "model/arrays.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* clang-format off */
#define ARRAY(dataset, member)                                                                     \
    .name = (dataset), .offset = offsetof(struct series, member),                                  \
    .element = _Generic(((struct series *)0)->member, float *: ELEMENT_FLOAT,                      \
                        double *: ELEMENT_DOUBLE, int32_t *: ELEMENT_INT32,                     \
                        int64_t *: ELEMENT_INT64, uint8_t *: ELEMENT_UINT8)
/* clang-format on */

static const struct meanings reach_meanings = {reach_names, REACH_COUNT};
static const struct meanings multicast_meanings = {multicast_names, MULTICAST_COUNT};
static const struct meanings distance_meanings = {distance_names, DISTANCE_COUNT};

const struct array arrays[] = {
    {ARRAY("values", values), .units = "", .entry = ENTRY_SAMPLES, .flags = ARRAY_ALWAYS},
    {ARRAY("event_time", event_time), .units = "s", .entry = ENTRY_SAMPLES},
    {ARRAY("host_time", host_time), .units = "s", .entry = ENTRY_SAMPLES},
    {ARRAY("start_time", start_time), .units = "s"},
    {ARRAY("status", status), .flags = ARRAY_ALWAYS | ARRAY_FIRST_BATCH, .unset = STATUS_UNMEASURED,
     .meanings = &status_meanings},
    {ARRAY("reason", reason), .flags = ARRAY_ALWAYS | ARRAY_FIRST_BATCH},
    {ARRAY("run", run), .flags = ARRAY_FIRST_BATCH, .unset = -1},
    {ARRAY("other_end", target_ids), .extent = PER_SUBJECT, .unset = -1},
    {ARRAY("quantiles", quantiles), .units = "", .entry = ENTRY_QUANTILES, .flags = ARRAY_DERIVED},
    {ARRAY("node_quantiles", node_quantiles), .units = "", .extent = PER_NODE_VARIANT,
     .entry = ENTRY_QUANTILES, .flags = ARRAY_DERIVED},
    {ARRAY("node_total", node_total), .units = "", .extent = PER_NODE_SIZE, .flags = ARRAY_DERIVED},
    {ARRAY("node_solo_total", node_solo_total), .units = "", .extent = PER_NODE_SIZE,
     .flags = ARRAY_DERIVED},
    {ARRAY("group_quantiles", group_quantiles), .units = "", .extent = PER_GROUP_VARIANT,
     .entry = ENTRY_QUANTILES, .flags = ARRAY_DERIVED},
    {ARRAY("group_best_quantiles", group_best_quantiles), .units = "",
     .extent = PER_GROUP_DIRECTION, .entry = ENTRY_QUANTILES, .flags = ARRAY_DERIVED},
    {ARRAY("overhead", overhead), .units = "s", .extent = PER_CURVE,
     .flags = ARRAY_DERIVED | ARRAY_POOLED},
    {ARRAY("half_size", half_size), .units = "bytes", .extent = PER_CURVE,
     .flags = ARRAY_DERIVED | ARRAY_POOLED},
    {ARRAY("peak", peak), .units = "", .extent = PER_CURVE, .flags = ARRAY_DERIVED},
    {ARRAY("best", best), .units = "", .extent = PER_DIRECTION, .flags = ARRAY_DERIVED},
    {ARRAY("best_expected", best_expected), .units = "", .extent = PER_DIRECTION,
     .flags = ARRAY_DERIVED},
    /* The aux metrics come last, in the order of enum aux_metric. */
    {ARRAY("start_skew", aux_metrics[AUX_START_SKEW]), .units = "s"},
    {ARRAY("busy_bandwidth", aux_metrics[AUX_BUSY_BANDWIDTH]), .units = "GB/s"},
    {ARRAY("cache_resident", aux_metrics[AUX_CACHE_RESIDENT]), .units = "1", .flags = ARRAY_POOLED},
    {ARRAY("resident_time", aux_metrics[AUX_RESIDENT_TIME]), .units = "s", .flags = ARRAY_POOLED},
    {ARRAY("migrated_h2d", aux_metrics[AUX_MIGRATED_H2D]), .units = "bytes", .flags = ARRAY_POOLED},
    {ARRAY("migrated_d2h", aux_metrics[AUX_MIGRATED_D2H]), .units = "bytes", .flags = ARRAY_POOLED},
    {ARRAY("gpu_faults", aux_metrics[AUX_GPU_FAULTS]), .units = "1", .flags = ARRAY_POOLED},
    {ARRAY("cpu_faults", aux_metrics[AUX_CPU_FAULTS]), .units = "1", .flags = ARRAY_POOLED},
    {ARRAY("migration_time", aux_metrics[AUX_MIGRATION_TIME]), .units = "s"},
    {ARRAY("upload_time", aux_metrics[AUX_UPLOAD_TIME]), .units = "s", .flags = ARRAY_POOLED},
    {ARRAY("kernel_time", aux_metrics[AUX_KERNEL_TIME]), .units = "s", .flags = ARRAY_POOLED},
    {ARRAY("download_time", aux_metrics[AUX_DOWNLOAD_TIME]), .units = "s", .flags = ARRAY_POOLED},
    {ARRAY("host_work_time", aux_metrics[AUX_HOST_WORK_TIME]), .units = "s", .flags = ARRAY_POOLED},
    {ARRAY("throttle_reasons", throttle_reasons), .flags = ARRAY_FLOAT_IN_FILE, .unset = -1,
     .units = "1"},
    {ARRAY("sm_mhz", aux_metrics[AUX_SM_MHZ]), .units = "MHz"},
    {ARRAY("memory_mhz", aux_metrics[AUX_MEMORY_MHZ]), .units = "MHz"},
    {ARRAY("temperature", aux_metrics[AUX_TEMPERATURE]), .units = "degC"},
    {ARRAY("power", aux_metrics[AUX_POWER]), .units = "W"},
    {ARRAY("partners", aux_metrics[AUX_PARTNERS]), .units = "1", .flags = ARRAY_POOLED},
    {ARRAY("link", link), .flags = ARRAY_FLOAT_IN_FILE, .unset = -1, .units = "1",
     .meanings = &link_meanings},
    {ARRAY("reach", reach), .flags = ARRAY_FLOAT_IN_FILE, .unset = -1, .units = "1",
     .meanings = &reach_meanings},
    {ARRAY("received", aux_metrics[AUX_RECEIVED]), .units = ""},
    {ARRAY("witness", reference_partner), .flags = ARRAY_FLOAT_IN_FILE, .unset = -1, .units = "1"},
    {ARRAY("nic", nic), .flags = ARRAY_FLOAT_IN_FILE, .unset = -1, .units = "1"},
    {ARRAY("multicast", aux_metrics[AUX_MULTICAST]), .units = "1", .meanings = &multicast_meanings},
    {ARRAY("distance", distance), .flags = ARRAY_FLOAT_IN_FILE, .unset = -1, .units = "1",
     .meanings = &distance_meanings},
    {ARRAY("pages_node", pages_node), .flags = ARRAY_FLOAT_IN_FILE, .unset = -1, .units = "1"},
    {ARRAY("pages_placed", aux_metrics[AUX_PAGES_BOUND]), .units = "1"},
    {ARRAY("numa_bytes", aux_metrics[AUX_NUMA_BYTES]), .units = "bytes"},
    {ARRAY("threads", aux_metrics[AUX_THREADS]), .units = "1"},
    {ARRAY("elapsed", aux_metrics[AUX_ELAPSED]), .units = "s"},
    {ARRAY("length", aux_metrics[AUX_LENGTH]), .units = "s"},
    {ARRAY("memory_temperature", aux_metrics[AUX_MEMORY_TEMPERATURE]), .units = "degC"},
    {ARRAY("arithmetic", aux_metrics[AUX_ARITHMETIC]), .units = "TFLOP/s"},
    {ARRAY("h2d", aux_metrics[AUX_H2D]), .units = "GB/s"},
    {ARRAY("d2h", aux_metrics[AUX_D2H]), .units = "GB/s"},
    {ARRAY("memory_lowest", aux_metrics[AUX_MEMORY_LOWEST]), .units = "GB/s"},
    {ARRAY("memory_lowest_at", aux_metrics[AUX_MEMORY_LOWEST_AT]), .units = "s"},
    {ARRAY("arithmetic_lowest", aux_metrics[AUX_ARITHMETIC_LOWEST]), .units = "TFLOP/s"},
    {ARRAY("arithmetic_lowest_at", aux_metrics[AUX_ARITHMETIC_LOWEST_AT]), .units = "s"},
    {ARRAY("h2d_lowest", aux_metrics[AUX_H2D_LOWEST]), .units = "GB/s"},
    {ARRAY("h2d_lowest_at", aux_metrics[AUX_H2D_LOWEST_AT]), .units = "s"},
    {ARRAY("d2h_lowest", aux_metrics[AUX_D2H_LOWEST]), .units = "GB/s"},
    {ARRAY("d2h_lowest_at", aux_metrics[AUX_D2H_LOWEST_AT]), .units = "s"},
    {ARRAY("power_limit", aux_metrics[AUX_POWER_LIMIT]), .units = "W"},
    {ARRAY("requested_duration", aux_metrics[AUX_REQUESTED_DURATION]), .units = "s"},
    {ARRAY("scanned_bytes", aux_metrics[AUX_SCANNED_BYTES]), .units = "bytes"},
    {ARRAY("slow_region_offset", aux_metrics[AUX_SLOW_REGION_OFFSET]), .units = "bytes"},
    {ARRAY("slow_region_ratio", aux_metrics[AUX_SLOW_REGION_RATIO]), .units = "1"},
    {ARRAY("limit", aux_metrics[AUX_LIMIT]), .units = "GB/s",
     .flags = ARRAY_DERIVED | ARRAY_POOLED},
    {ARRAY("link_expected", aux_metrics[AUX_LINK_EXPECTED]), .units = "GB/s",
     .flags = ARRAY_DERIVED | ARRAY_POOLED},
    {ARRAY("expected", aux_metrics[AUX_EXPECTED]), .units = "", .flags = ARRAY_DERIVED},
};
const size_t array_count = COUNT_OF(arrays);
static_assert(COUNT_OF(arrays) <= ARRAYS_MAX, "raise ARRAYS_MAX");

const struct section sections[SECTION_COUNT] = {
    {.name = "modes", .later_axis = "retest"},
    {.name = "latencies", .latency = true, .later_axis = "retest"},
    {"pairs", TARGET_PEER, false, "retest", "peer", "partner", AUX_LINK, "link_kind", false},
    {"network", TARGET_ROUND, false, "retest", "round", "partner", AUX_REACH, "reach_kind", false},
    {"numa", TARGET_NUMA_NODE, false, "retest", "end", "numa_node", AUX_DISTANCE, "distance_kind",
     false},
    {.name = "sustained", .later_axis = "batch", .sustained = true},
};

const struct section *series_get_section(const struct series *series) {
    const struct section *section = sections;
    while (section->target_kind != series->target_kind ||
           (!series->target_kind &&
            (section->latency != series->latency || section->sustained != series->sustained)))
        section++;
    return section;
}

const struct array *array_find_aux(enum aux_metric metric) {
    return &arrays[COUNT_OF(arrays) - AUX_COUNT + metric];
}

const struct array *array_find(const char *name) {
    const struct array *array = arrays;
    while (strcmp(array->name, name) != 0)
        array++;
    return array;
}

bool array_is_measured(const struct array *array) {
    return array->extent == PER_BATCH && !(array->flags & ARRAY_DERIVED);
}

void *array_get_data(const struct array *array, const struct series *series) {
    void *data;
    memcpy(&data, (const char *)series + array->offset, sizeof data);
    return data;
}

static size_t get_element_bytes(const struct array *array) {
    static const size_t sizes[] = {[ELEMENT_FLOAT] = 4,
                                   [ELEMENT_DOUBLE] = 8,
                                   [ELEMENT_INT32] = 4,
                                   [ELEMENT_INT64] = 8,
                                   [ELEMENT_UINT8] = 1};
    return sizes[array->element];
}

size_t array_get_entry_bytes(const struct array *array, const struct series *series) {
    size_t counts[] = {1, series->sample_count, QUANTILE_COUNT};
    return counts[array->entry] * get_element_bytes(array);
}

size_t array_get_length(const struct array *array, const struct series *series) {
    return array->extent == PER_BATCH ? series->batch_count
                                      : series->gpu_count * series->target_count;
}

static void fill_unset(const struct array *array, void *data, size_t bytes) {
    size_t count = bytes / get_element_bytes(array);
    for (size_t i = 0; array->element == ELEMENT_FLOAT && i < count; i++)
        ((float *)data)[i] = NAN;
    for (size_t i = 0; array->element == ELEMENT_DOUBLE && i < count; i++)
        ((double *)data)[i] = NAN;
    for (size_t i = 0; array->element == ELEMENT_INT32 && i < count; i++)
        ((int32_t *)data)[i] = (int32_t)array->unset;
    for (size_t i = 0; array->element == ELEMENT_INT64 && i < count; i++)
        ((int64_t *)data)[i] = (int64_t)array->unset;
    if (array->element == ELEMENT_UINT8)
        memset(data, (int)array->unset, count);
}

static void *resize_array(const struct array *array, struct series *series, size_t old_length,
                          size_t new_length) {
    size_t width = array_get_entry_bytes(array, series);
    char *data = alloc_resize(array_get_data(array, series), new_length, width);
    fill_unset(array, data + old_length * width, (new_length - old_length) * width);
    memcpy((char *)series + array->offset, &data, sizeof data);
    return data;
}

void *array_allocate(const struct array *array, struct series *series) {
    void *data = array_get_data(array, series);
    size_t length =
        array->extent == PER_BATCH ? series->batch_capacity : array_get_length(array, series);
    return data ? data : resize_array(array, series, 0, length);
}

double array_get_value(const struct array *array, const struct series *series, size_t index) {
    const void *data = array_get_data(array, series);
    if (!data)
        return NAN;
    if (array->element == ELEMENT_FLOAT)
        return ((const float *)data)[index];
    if (array->element == ELEMENT_DOUBLE)
        return ((const double *)data)[index];
    int64_t value = array->element == ELEMENT_INT32   ? ((const int32_t *)data)[index]
                    : array->element == ELEMENT_INT64 ? ((const int64_t *)data)[index]
                                                      : ((const uint8_t *)data)[index];
    return value < 0 ? NAN : (double)value;
}

void array_set_value(const struct array *array, struct series *series, size_t index, double value) {
    if (isnan(value) && !array_get_data(array, series))
        return;
    void *data = array_allocate(array, series);
    if (array->element == ELEMENT_FLOAT)
        ((float *)data)[index] = (float)value;
    else if (array->element == ELEMENT_DOUBLE)
        ((double *)data)[index] = value;
    else if (array->element == ELEMENT_INT32)
        ((int32_t *)data)[index] = value >= 0 && value <= INT32_MAX ? (int32_t)value : -1;
    else
        ((int64_t *)data)[index] = value >= 0 && value <= 0x1p62 ? (int64_t)value : -1;
}

void arrays_extend(struct series *series, size_t batch_capacity) {
    FOR_EACH_ARRAY (array)
        if (array->extent == PER_BATCH && array_get_data(array, series))
            resize_array(array, series, series->batch_capacity, batch_capacity);
    series->later_measurements =
        alloc_resize(series->later_measurements, batch_capacity - series_count_measurements(series),
                     sizeof(size_t));
    series->batch_capacity = batch_capacity;
}

struct array_list arrays_list_measured(const struct series *series) {
    struct array_list list = {};
    FOR_EACH_ARRAY (array)
        if (array_is_measured(array) && array_get_data(array, series))
            list.items[list.count++] = array;
    return list;
}

void arrays_copy_batch(const struct array_list *list, struct series *destination,
                       size_t destination_batch, const struct series *source, size_t source_batch) {
    for (size_t i = 0; i < list->count; i++) {
        const struct array *array = list->items[i];
        size_t width = array_get_entry_bytes(array, destination);
        size_t source_width = array_get_entry_bytes(array, source);
        memcpy((char *)array_allocate(array, destination) + destination_batch * width,
               (const char *)array_get_data(array, source) + source_batch * source_width,
               source_width < width ? source_width : width);
    }
}
