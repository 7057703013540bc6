/* Reads the rounds of nic_loopback, node_allreduce and node_alltoall. */
#include "verdict/metrics/within_node.h"

#include <string.h>

#include "verdict/metrics/endpoint.h"

/* A collective over NVLink needs about this many bytes to reach its rate. */
constexpr float MIN_COLLECTIVE_BYTES = 500e6f;

struct port_stats within_node_get_port(const struct series *series, size_t gpu_index,
                                       int nic_index) {
    struct port_stats port = {{NAN, NAN},
                              .same_nic = {.status = STATUS_ABSENT, .medians = {NAN, NAN}}};
    size_t size = network_find_largest_size(series, gpu_index);
    for (size_t round = 0; round < series->target_count; round++) {
        struct round_result result = network_get_round(series, gpu_index, round, size);
        if (network_get_nic_index(series, result.measurement) != nic_index)
            continue;
        port.last_failure =
            result.status == STATUS_UNREACHABLE ? result.measurement : port.last_failure;
        if (result.reach == REACH_SAME_NIC) {
            port.same_nic_count += result.status == STATUS_OK;
            if (port.same_nic.status != STATUS_OK || *result.medians > *port.same_nic.medians)
                port.same_nic = result;
            continue;
        }
        port.success_count += result.status == STATUS_OK;
        port.failure_count += result.status == STATUS_UNREACHABLE;
        for (int i = 0; result.status == STATUS_OK && i < DIRECTION_COUNT; i++)
            if (!(result.medians[i] <= port.best[i])) {
                port.best[i] = result.medians[i];
                port.best_measurements[i] = result.measurement;
            }
    }
    return port;
}

/* Returns the highest Gbit/s of the node's ports that have the GPU's adapter. */
static double find_max_port_rate(const struct inventory *inventory, const struct gpu_record *gpu) {
    const struct gpu_record *gpus = inventory->survey->gpus;
    double max_rate = 0;
    FOR_EACH_NODE_GPU (other, inventory, gpu->node_index)
        for (int i = 0; i < gpus[other].network.nic_count; i++)
            if (!strcmp(gpus[other].network.nics[i].adapter, gpu->network.nics->adapter))
                max_rate = fmax(max_rate, gpus[other].network.nics[i].rate);
    return max_rate;
}

static void extract_ports(const struct measurement_config *config, size_t gpu_index,
                          enum direction direction, observation_vector *observations) {
    const struct series *series = config->series;
    const struct gpu_record *gpus = config->inventory->survey->gpus;
    float value = NAN, bytes = (float)series->sizes[config->size];
    size_t measurement = 0;
    int success_count = 0, round_count = 0;
    for (int i = 0; i < gpus[gpu_index].network.nic_count; i++) {
        struct port_stats port = within_node_get_port(series, gpu_index, i);
        float rate = port.success_count ? port.best[direction] : port.same_nic.medians[direction];
        if (isnan(rate) || rate >= value)
            continue;
        value = rate;
        measurement =
            port.success_count ? port.best_measurements[direction] : port.same_nic.measurement;
        success_count = port.success_count;
        round_count = port.success_count + port.same_nic_count;
    }
    if (isnan(value) || measurement % series->size_count != config->size)
        return;
    const struct gpu_record *gpu = &gpus[gpu_index];
    int32_t partner = series_get_partner(series, series_get_key(series, measurement).subject);
    int nic_index = network_get_nic_index(series, measurement);
    if (!endpoint_shows_rate(bytes,
                             fmaxf((float)network_get_port_line_rate(gpu, nic_index), value)))
        return;
    enum metric metric = !success_count                       ? METRIC_LOOPBACK_SAME_NIC
                         : gpu->network.transport == NET_RDMA ? METRIC_LOOPBACK_RDMA
                                                              : METRIC_LOOPBACK_SOCKETS;
    /* A port that has trained to a lower rate is compared with its node's fastest, and not with its
     * own line rate. */
    double max_rate = find_max_port_rate(config->inventory, gpu);
    int32_t cohort = string_table_add_owned(config->inventory->cohort_ids,
                                            string_format("loopback %d %d %g %s", metric,
                                                          config->inventory->gpus[gpu_index].link,
                                                          max_rate, gpu->network.nics->adapter));
    struct observation observation =
        metrics_make_observation(config, metric, gpu_index, measurement, value, cohort);
    observation.target = (int32_t)direction;
    observation.max_severity = round_count > 1 ? SEVERITY_FAIL : SEVERITY_WARN;
    observation.slot_cohort = inventory_get_cohort(config->inventory, 't', cohort,
                                                   config->inventory->gpus[gpu_index].slot, 0);
    if (partner >= 0 && gpu->network.gpudirect == 1 && gpus[partner].network.gpudirect == 1 &&
        gpu->network.nics[nic_index].rate == max_rate)
        observation.limit.value = series_get_aux(series, AUX_LIMIT, measurement);
    observation.transfer_bytes = bytes;
    observation.is_full_size = endpoint_takes_floor(config, value);
    VECTOR_PUSH(observations, observation);
}

struct round_result within_node_get_best_round(const struct series *series, size_t gpu_index,
                                               size_t size, int *success_count) {
    struct round_result best = {.status = STATUS_ABSENT, .medians = {NAN, NAN}};
    *success_count = 0;
    for (size_t round = 0; round < series->target_count; round++) {
        struct round_result result = network_get_round(series, gpu_index, round, size);
        *success_count += result.status == STATUS_OK;
        if (result.status == STATUS_OK && !(*result.medians <= *best.medians))
            best = result;
    }
    return best;
}

/* All GPUs of a communicator measure about the same rate, so one of each run is observed: a rerun
 * on some of a node's GPUs leaves the others with an earlier result. Updates `last_run`. */
static void extract_collective(const struct measurement_config *config, size_t gpu_index,
                               int64_t *last_run, observation_vector *observations) {
    const struct series *series = config->series;
    int success_count = 0;
    struct round_result result =
        within_node_get_best_round(series, gpu_index, config->size, &success_count);
    if (!series->target_count || !success_count)
        return;
    int32_t run = survey_get_run(config->inventory->survey, series, result.measurement);
    if (run == *last_run)
        return;
    *last_run = run;
    float bytes = (float)series->sizes[config->size];
    bool uses_nvlink = series_get_aux(series, AUX_LINK, result.measurement) == LINK_NVLINK,
         uses_nvls = series_get_aux(series, AUX_MULTICAST, result.measurement) == MULTICAST_USED;
    enum metric metric = !uses_nvlink || bytes < MIN_COLLECTIVE_BYTES ? METRIC_NODE_ADVISORY
                         : uses_nvls                                  ? METRIC_NODE_NVLS
                                                                      : METRIC_NODE_NVLINK;
    float partner_count =
        fminf(fmaxf(series_get_aux(series, AUX_PARTNERS, result.measurement), 0), 1e6f);
    struct observation observation = metrics_make_observation(
        config, metric, gpu_index, result.measurement, *result.medians,
        inventory_get_cohort(config->inventory, 'C', config->inventory->gpus[gpu_index].host,
                             lroundf(partner_count), metric));
    /* Only a communicator of as many GPUs, with the same algorithm, is comparable. */
    observation.slot_cohort =
        inventory_get_cohort(config->inventory, 't', observation.cohort, 0, 0);
    observation.is_contended = true;
    observation.max_severity = success_count > 1 ? SEVERITY_FAIL : SEVERITY_WARN;
    observation.limit.value = series_get_aux(series, AUX_LIMIT, result.measurement);
    observation.transfer_bytes = bytes;
    observation.is_full_size = endpoint_takes_floor(config, observation.value);
    VECTOR_PUSH(observations, observation);
}

void within_node_extract(const struct measurement_config *config,
                         observation_vector *observations) {
    const struct inventory *inventory = config->inventory;
    for (size_t node_index = 0; node_index < inventory->survey->node_count; node_index++) {
        int64_t last_run = INT64_MIN;
        FOR_EACH_NODE_GPU (gpu_index, inventory, node_index) {
            if (inventory->gpus[gpu_index].memory < 0)
                continue;
            if (config->mode->flags & MODE_COLLECTIVE) {
                extract_collective(config, gpu_index, &last_run, observations);
                continue;
            }
            for (enum direction direction = 0; direction < DIRECTION_COUNT; direction++)
                extract_ports(config, gpu_index, direction, observations);
        }
    }
}
