/* A remote NUMA node is slower than a local one on healthy hardware, so a copy across sockets is
 * observed as a ratio of the same GPU's local rate. */
#include "verdict/metrics/numa.h"

#include "base/string_util.h"

/* Hosts whose largest NUMA nodes differ by less than this ratio have the same memory modules. */
constexpr double CAPACITY_STEP_RATIO = 0.95;

static size_t get_measurement(const struct measurement_config *config, size_t gpu_index,
                              size_t target) {
    return series_get_index(config->series, (struct subject){gpu_index, target}, 0, config->size);
}

static bool has_result(const struct measurement_config *config, size_t measurement) {
    return config->values[measurement] > 0 &&
           metrics_is_full_size(config->series, config->mode, measurement);
}

/* A virtual machine's NUMA nodes have any size, and other guests use them too. */
static bool is_bare_metal(const struct measurement_config *config, size_t gpu_index) {
    return config->inventory->survey->gpus[gpu_index].path.is_complete == 1;
}

static void extract_copies(const struct measurement_config *config, size_t gpu_index,
                           observation_vector *observations) {
    const struct series *series = config->series;
    const struct gpu_cohorts *cohorts = &config->inventory->gpus[gpu_index];
    float local_rate = NAN;
    for (size_t target = 0; target < series->target_count; target++) {
        size_t measurement = get_measurement(config, gpu_index, target);
        enum distance distance = series_get_distance(series, measurement);
        if (distance == DISTANCE_NEAR || distance == DISTANCE_SAME_SOCKET)
            local_rate = fmaxf(local_rate, config->values[measurement]);
    }
    for (size_t target = 0; target < series->target_count; target++) {
        size_t measurement = get_measurement(config, gpu_index, target);
        enum distance distance = series_get_distance(series, measurement);
        bool is_remote = distance == DISTANCE_OTHER_SOCKET && local_rate > 0;
        if (!has_result(config, measurement))
            continue;
        float rate = config->values[measurement];
        int32_t numa_node = series_get_numa_node(series, (struct subject){gpu_index, target});
        struct observation observation =
            is_remote
                ? metrics_make_observation(
                      config,
                      is_bare_metal(config, gpu_index) ? METRIC_SOCKET_LINK : METRIC_SOCKET_LINK_VM,
                      gpu_index, measurement, rate / local_rate,
                      inventory_get_cohort(config->inventory, 'R', cohorts->link, cohorts->slot,
                                           numa_node))
                : metrics_make_observation(
                      config, METRIC_NUMA_LOCAL_COPY, gpu_index, measurement, rate,
                      inventory_get_cohort(config->inventory, 'L', cohorts->link, distance, 0));
        observation.target = numa_node;
        observation.is_full_size = distance == DISTANCE_NEAR;
        if (is_remote) {
            observation.scale = local_rate;
            /* A narrow host link raises the ratio, but not the rate. */
            observation.control_log_rate = observation_to_log_rate(series, rate);
            /* C2C is faster than the link between sockets. */
            observation.limit.value =
                config->inventory->survey->gpus[gpu_index].host_link == LINK_PCIE ? 1.0f : 0;
        }
        VECTOR_PUSH(observations, observation);
    }
}

/* Sets each copy across sockets' `sibling_count`: the GPUs of its host that cross to that node. */
static void count_siblings(struct observation *host_observations, size_t count) {
    for (struct observation *a = host_observations; a < host_observations + count; a++)
        for (const struct observation *b = host_observations; b < host_observations + count; b++)
            if (a != b && a->target == b->target && a->metric == b->metric)
                a->sibling_count++;
}

/* Returns a host's result for one NUMA node, or NO_INDEX. Merged runs may have measured it from
 * several GPUs' ranks, of which the latest counts. */
static size_t find_latest_result(const struct measurement_config *config, size_t node_index,
                                 size_t target) {
    const double *times = config->series->start_time;
    size_t latest = NO_INDEX;
    FOR_EACH_NODE_GPU (gpu_index, config->inventory, node_index) {
        size_t measurement = get_measurement(config, gpu_index, target);
        if (has_result(config, measurement) &&
            (latest == NO_INDEX || (times && times[measurement] > times[latest])))
            latest = measurement;
    }
    return latest;
}

static void extract_memory(const struct measurement_config *config, size_t node_index,
                           observation_vector *observations) {
    const struct series *series = config->series;
    const struct inventory *inventory = config->inventory;
    size_t first_gpu = inventory->survey->nodes[node_index], numa_count = 0;
    double max_bytes = 1;
    for (size_t target = 0; target < series->target_count; target++) {
        size_t measurement = find_latest_result(config, node_index, target);
        numa_count += measurement != NO_INDEX;
        if (measurement != NO_INDEX)
            max_bytes = fmax(max_bytes, series_get_aux(series, AUX_NUMA_BYTES, measurement));
    }
    /* A missing DIMM does not change the other NUMA nodes, so the largest one is the reference. A
     * host with a single NUMA node has no such evidence. */
    int64_t capacity_step = lround(log(fmin(max_bytes, 1e18)) / log(CAPACITY_STEP_RATIO));
    for (size_t target = 0; target < series->target_count; target++) {
        size_t measurement = find_latest_result(config, node_index, target);
        if (measurement == NO_INDEX)
            continue;
        int32_t cpu = string_table_add_owned(
            inventory->cohort_ids,
            string_format("N%g %s", series_get_aux(series, AUX_THREADS, measurement),
                          inventory->survey->gpus[first_gpu].cpu_model));
        const struct {
            enum metric metric;
            float value;
        } values[] = {
            {is_bare_metal(config, first_gpu) ? METRIC_NUMA_MEMORY : METRIC_NUMA_MEMORY_VM,
             config->values[measurement]},
            {METRIC_NUMA_CAPACITY,
             series_get_aux(series, AUX_NUMA_BYTES, measurement) / (float)GIB}};
        for (size_t i = 0; i <= is_bare_metal(config, first_gpu) && values[i].value > 0; i++) {
            int32_t cohort = inventory_get_cohort(inventory, 'M', cpu, values[i].metric,
                                                  numa_count > 1 ? capacity_step : 0);
            struct observation observation = metrics_make_observation(
                config, values[i].metric, first_gpu, measurement, values[i].value, cohort);
            observation.slot_cohort =
                inventory_get_cohort(inventory, 't', cohort, capacity_step, 0);
            observation.target =
                series_get_numa_node(series, series_get_key(series, measurement).subject);
            observation.is_full_size = true;
            VECTOR_PUSH(observations, observation);
        }
    }
}

void numa_extract_observations(const struct measurement_config *config,
                               observation_vector *observations) {
    const struct inventory *inventory = config->inventory;
    if ((double)config->series->sizes[config->size] < MIN_STEADY_BYTES)
        return;
    for (size_t node_index = 0; node_index < inventory->survey->node_count; node_index++) {
        if (config->mode->path == PATH_HOST_MEMORY) {
            extract_memory(config, node_index, observations);
            continue;
        }
        size_t first = observations->count;
        FOR_EACH_NODE_GPU (gpu_index, inventory, node_index)
            if (inventory_is_gpu(inventory, gpu_index))
                extract_copies(config, gpu_index, observations);
        if (observations->count > first)
            count_siblings(observations->items + first, observations->count - first);
    }
}
