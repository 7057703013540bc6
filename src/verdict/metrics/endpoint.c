/* Reads each endpoint's rounds, and chooses its metric, cohort and line rate. */
#include "verdict/metrics/endpoint.h"

#include "model/limits.h"

/* A transfer must take this many nanoseconds to show the rate: NCCL needs some 20 us to start one.
 */
constexpr float MIN_RATE_DURATION_NS = 300e3f;
/* A site's floor applies at full size, or where a transfer takes so long that its start-up cost
 * does not show. That includes the sizes that a run chooses for a slow network. */
constexpr float MIN_FLOOR_DURATION_NS = 3e6f;
/* The same for the limit of a collective, whose default size takes 2.9 ms on H100s. */
constexpr float MIN_COLLECTIVE_DURATION_NS = 1e6f;
/* The ratio of the host link's line rate that staged data can reach at least: two GPUs commonly
 * share a PCIe switch's uplink, which carries 0.8 of its line rate. */
constexpr double STAGED_LINK_RATIO = 0.4;

struct round_result endpoint_get_round(const struct endpoint_table *table, size_t gpu_index,
                                       size_t round) {
    struct round_result result =
        network_get_round(table->series, gpu_index, round, table->items[gpu_index].size);
    if ((result.reach == REACH_NVLINK) == table->is_over_nvlink)
        return result;
    return (struct round_result){
        .status = STATUS_ABSENT, .partner = -1, .medians = {NAN, NAN}, .reference_partner = -1};
}

static bool is_cross_rail(const struct survey *survey, size_t gpu_index, int32_t partner) {
    return partner >= 0 && survey->gpus[gpu_index].slot != survey->gpus[partner].slot;
}

static void read_rounds(struct endpoint_table *table, size_t gpu_index) {
    struct endpoint_stats *stats = &table->items[gpu_index];
    *stats = (struct endpoint_stats){
        network_find_largest_size(table->series, gpu_index), {NAN, NAN}, .last_partner = -1};
    for (size_t round = 0; round < table->series->target_count; round++) {
        struct round_result result = endpoint_get_round(table, gpu_index, round);
        stats->failure_count += result.status == STATUS_UNREACHABLE;
        stats->is_faulty |= result.status == STATUS_ERROR || result.status == STATUS_CRASHED ||
                            result.status == STATUS_HUNG || result.status == STATUS_CORRUPT;
        if (result.status != STATUS_OK)
            continue;
        stats->success_count++;
        stats->failure_count = 0;
        stats->last_partner = result.partner;
        table->do_rails_connect |= is_cross_rail(table->survey, gpu_index, result.partner);
        for (int i = 0; i < DIRECTION_COUNT; i++)
            stats->best[i] =
                (table->series->latency ? fminf : fmaxf)(stats->best[i], result.medians[i]);
    }
}

struct endpoint_table endpoint_make_table(const struct survey *survey, const struct series *series,
                                          bool is_over_nvlink) {
    struct endpoint_table table = {survey, series, is_over_nvlink,
                                   .items = alloc_zeroed(survey->gpu_count, sizeof *table.items)};
    for (size_t i = 0; i < survey->gpu_count; i++)
        read_rounds(&table, i);
    return table;
}

/* Some fabrics connect only equal slots. */
static bool should_be_reachable(const struct endpoint_table *table, size_t gpu_index,
                                int32_t partner) {
    const struct gpu_record *gpus = table->survey->gpus;
    return partner >= 0 && table->items[partner].success_count &&
           !table->items[partner].is_faulty && table->items[partner].failure_count < 2 &&
           endpoint_transports_match(&gpus[gpu_index], &gpus[partner]) &&
           (table->do_rails_connect || !is_cross_rail(table->survey, gpu_index, partner));
}

bool endpoint_is_unreachable(const struct endpoint_table *table, size_t gpu_index) {
    const struct endpoint_stats *stats = &table->items[gpu_index];
    int32_t first_partner = -1;
    bool has_second_partner = false, is_retested = !stats->success_count || table->is_over_nvlink;
    for (size_t round = table->series->target_count; stats->failure_count > 1 && round--;) {
        struct round_result result = endpoint_get_round(table, gpu_index, round);
        if (result.status == STATUS_OK)
            break;
        int32_t partner = should_be_reachable(table, gpu_index, result.partner)
                              ? result.partner
                              : result.reference_partner;
        if (result.status != STATUS_UNREACHABLE || partner < 0)
            continue;
        first_partner = first_partner < 0 ? partner : first_partner;
        has_second_partner |= partner != first_partner;
        is_retested |= result.reach == REACH_AGAIN;
    }
    return has_second_partner && is_retested;
}

/* RDMA comes near the line rate; sockets are bound by the CPU. Without GPUDirect, the data also
 * crosses the host link. An integrated GPU has none, but a GB10 lists its one port as two NICs. */
static float get_attainable_rate(const struct gpu_record *gpu) {
    double rate = gpu->network.transport == NET_RDMA ? network_get_line_rate(gpu) : NAN;
    double staged_rate = gpu->host_link == LINK_SAME_CHIP
                             ? gpu->network.nics->rate / 8
                             : STAGED_LINK_RATIO * limits_get_host_link_rate(gpu);
    return (float)(gpu->network.gpudirect == 1 ? rate
                   : isnan(rate + staged_rate) ? NAN
                                               : fmin(rate, staged_rate));
}

/* Returns the line rate of a partner that a merge no longer names, or NaN. `min_line_rate` is the
 * lowest in the survey, and is assumed where it explains both directions. */
static float infer_partner_rate(const struct endpoint_stats *stats, struct round_result result,
                                float local_line_rate, float min_line_rate) {
    bool is_explained = min_line_rate < local_line_rate;
    for (int i = 0; i < DIRECTION_COUNT; i++)
        is_explained &=
            stats->best[i] <= IMPLAUSIBLE_RATIO * min_line_rate &&
            stats->best[i] >= rule_table[METRIC_NET_RDMA].limit_ratios.warn * min_line_rate;
    /* A reference partner did not limit the round. */
    return is_explained ? min_line_rate : result.reference_partner >= 0 ? local_line_rate : NAN;
}

/* Returns the highest line rate that any of an endpoint's rounds had at both endpoints, or NaN. */
static float find_line_rate(const struct endpoint_table *table, size_t gpu_index,
                            float min_line_rate) {
    float local_line_rate = get_attainable_rate(&table->survey->gpus[gpu_index]),
          partner_rate = NAN;
    for (size_t round = 0; local_line_rate > 0 && round < table->series->target_count; round++) {
        struct round_result result = endpoint_get_round(table, gpu_index, round);
        if (result.status == STATUS_OK && result.partner >= 0)
            partner_rate =
                fmaxf(partner_rate, get_attainable_rate(&table->survey->gpus[result.partner]));
        else if (result.status == STATUS_OK)
            partner_rate = fmaxf(partner_rate, infer_partner_rate(&table->items[gpu_index], result,
                                                                  local_line_rate, min_line_rate));
    }
    return partner_rate > 0 && !table->is_over_nvlink ? fminf(local_line_rate, partner_rate) : NAN;
}

bool endpoint_shows_rate(float bytes, float rate) {
    return bytes / rate >= MIN_RATE_DURATION_NS;
}

bool endpoint_takes_floor(const struct measurement_config *config, float rate) {
    uint64_t bytes = config->series->sizes[config->size];
    return bytes >= mode_get_full_size(config->mode) ||
           (float)bytes / rate >= MIN_FLOOR_DURATION_NS;
}

/* `max_rate` is the highest rate of any endpoint, and `min_line_rate` the lowest line rate. */
static void extract_endpoint(const struct measurement_config *config,
                             const struct endpoint_table *table, size_t gpu_index, float max_rate,
                             float min_line_rate, observation_vector *observations) {
    const struct gpu_record *gpu = &table->survey->gpus[gpu_index];
    const struct gpu_cohorts *cohorts = &config->inventory->gpus[gpu_index];
    float bytes = (float)config->series->sizes[config->size];
    float port_rate = table->is_over_nvlink ? NAN : (float)network_get_line_rate(gpu);
    bool shows_rate = endpoint_shows_rate(bytes, fminf(port_rate, max_rate));
    enum metric metric = config->series->latency ? METRIC_NET_LATENCY
                         : !(config->mode->flags & MODE_LIMITED) || !shows_rate
                             ? METRIC_NET_ADVISORY
                         : gpu->network.transport == NET_RDMA ? METRIC_NET_RDMA
                                                              : METRIC_NET_SOCKETS;
    /* Over NVLink, neither the NICs nor the slot matter. */
    int32_t cohort = table->is_over_nvlink
                         ? inventory_get_cohort(config->inventory, 'V', cohorts->memory, 0, 0)
                         : cohorts->endpoint;
    float line_rate = find_line_rate(table, gpu_index, min_line_rate);
    for (enum direction direction = 0; direction < DIRECTION_COUNT; direction++) {
        float value = table->items[gpu_index].best[direction];
        if (isnan(value))
            continue;
        struct observation observation = metrics_make_observation(
            config, metric, gpu_index,
            series_get_index(config->series, subject_from_gpu(gpu_index), 0, config->size), value,
            cohort);
        observation.target =
            (int32_t)direction + (table->is_over_nvlink ? ENDPOINT_OVER_NVLINK : 0);
        observation.slot_cohort = table->is_over_nvlink ? -1 : cohorts->endpoint_slot;
        observation.limit.value = line_rate;
        observation.transfer_bytes = config->series->latency ? 0 : bytes;
        observation.is_full_size = !table->is_over_nvlink && endpoint_takes_floor(config, value);
        VECTOR_PUSH(observations, observation);
    }
}

static void extract_collective(const struct measurement_config *config,
                               const struct endpoint_table *table,
                               observation_vector *observations) {
    const struct inventory *inventory = config->inventory;
    float bytes = (float)config->series->sizes[config->size];
    for (size_t node_index = 0; node_index < inventory->survey->node_count; node_index++) {
        size_t gpu_index = inventory->survey->nodes[node_index];
        const struct endpoint_stats *stats = &table->items[gpu_index];
        if (!stats->success_count || stats->size != config->size)
            continue;
        size_t measurement = series_get_index(
            config->series,
            (struct subject){gpu_index, network_find_best_round(config->series, gpu_index,
                                                                config->size, DIRECTION_SEND)},
            0, config->size);
        float partner_count = series_get_aux(config->series, AUX_PARTNERS, measurement);
        struct observation observation = metrics_make_observation(
            config, METRIC_COLLECTIVE, gpu_index, measurement, stats->best[DIRECTION_SEND],
            inventory_get_cohort(inventory, 'J', lroundf(fminf(fmaxf(partner_count, 0), 1e9f)), 0,
                                 0));
        /* Only a job of as many GPUs is comparable. */
        observation.slot_cohort = inventory_get_cohort(inventory, 't', observation.cohort, 0, 0);
        observation.is_contended = true;
        observation.is_full_size = endpoint_takes_floor(config, observation.value);
        /* An all-to-all depends on the switch topology, which the survey does not know. */
        float expected = series_get_aux(config->series, AUX_LINK_EXPECTED, measurement);
        if (config->mode->operation == OP_NET_ALLREDUCE &&
            bytes / expected >= MIN_COLLECTIVE_DURATION_NS &&
            get_attainable_rate(&inventory->survey->gpus[gpu_index]) > 0)
            observation.limit.value = expected;
        VECTOR_PUSH(observations, observation);
    }
}

void endpoint_extract(const struct measurement_config *config, observation_vector *observations) {
    const struct survey *survey = config->inventory->survey;
    struct endpoint_table tables[] = {endpoint_make_table(survey, config->series, false),
                                      endpoint_make_table(survey, config->series, true)};
    float max_rates[COUNT_OF(tables)] = {}, min_line_rate = NAN;
    for (size_t i = 0; i < survey->gpu_count; i++) {
        min_line_rate = fminf(min_line_rate, get_attainable_rate(&survey->gpus[i]));
        for (size_t k = 0; k < COUNT_OF(tables); k++)
            max_rates[k] = fmaxf(max_rates[k], tables[k].items[i].best[DIRECTION_SEND]);
    }
    bool has_pairs = network_has_pairs(config->series);
    if (!has_pairs)
        extract_collective(config, &tables[0], observations);
    for (size_t i = 0; has_pairs && i < survey->gpu_count; i++)
        for (size_t k = 0; k < COUNT_OF(tables); k++)
            if (config->inventory->gpus[i].memory >= 0 && tables[k].items[i].success_count &&
                tables[k].items[i].size == config->size)
                extract_endpoint(config, &tables[k], i, max_rates[k], min_line_rate, observations);
    for (size_t k = 0; k < COUNT_OF(tables); k++)
        free(tables[k].items);
}
