/* Extracts counts, each with a reference from the board type and the node's other GPUs. */
#include "verdict/metrics/counts.h"

#include <string.h>

#include "model/limits.h"

static struct observation *add_count(const struct measurement_config *config, enum metric metric,
                                     size_t gpu_index, int32_t partner, int value,
                                     observation_vector *observations) {
    const struct gpu_cohorts *cohorts = config->inventory->gpus;
    int32_t cohort = inventory_get_cohort(config->inventory, 'C', metric, cohorts[gpu_index].slot,
                                          partner < 0 ? 0 : cohorts[partner].slot);
    struct observation *observation = VECTOR_PUSH(
        observations, metrics_make_observation(config, metric, gpu_index, 0, (float)value, cohort));
    observation->partner = partner;
    return observation;
}

/* ---- NVLinks ---- */

static int count_links_up(const struct gpu_record *gpu) {
    int count = 0;
    for (int i = 0; i < gpu->nvlinks.count; i++)
        count += gpu->nvlinks.links[i].up != 0;
    return count;
}

bool counts_has_link_to(const struct gpu_record *gpu, enum far_end far_end) {
    for (int i = 0; i < gpu->nvlinks.count; i++)
        if (gpu->nvlinks.links[i].up == 1 && gpu->nvlinks.links[i].far_end == (int32_t)far_end)
            return true;
    return false;
}

/* Only these boards are known to connect every link that NVML lists. Others have optional bridges,
 * or leave links unconnected, as the H100 NVL does with 6 of its 18. */
static bool has_optional_links(const char *model) {
    static const char *const fully_connected[] = {
        "P100-SXM", "V100-SXM", "A100-SXM", "H100 SXM", "H100 80GB HBM3", "H200", "B200", "B300"};
    for (size_t i = 0; i < COUNT_OF(fully_connected); i++)
        if (strcasestr(model, fully_connected[i]))
            return strcasestr(model, "NVL");
    return true;
}

/* MIG disables a GPU's links. */
static bool has_nvlinks(const struct inventory *inventory, size_t gpu_index) {
    const struct gpu_record *gpu = &inventory->survey->gpus[gpu_index];
    return inventory_is_gpu(inventory, gpu_index) && gpu->nvlinks.count > 0 && !*gpu->mig_profile;
}

static void extract_nvlinks(const struct measurement_config *config, size_t gpu_index,
                            observation_vector *observations) {
    const struct gpu_record *gpus = config->inventory->survey->gpus, *gpu = &gpus[gpu_index];
    int up_count = count_links_up(gpu);
    struct observation *observation =
        add_count(config, METRIC_NVLINK_COUNT, gpu_index, -1, up_count, observations);
    if (up_count == gpu->nvlinks.count) {
        observation->max_severity = SEVERITY_NONE;
        return;
    }
    bool is_optional = has_optional_links(gpu->model), is_connected = up_count > 0;
    FOR_EACH_NODE_GPU (other, config->inventory, gpu->node_index) {
        if (other == gpu_index || !has_nvlinks(config->inventory, other) ||
            strcmp(gpus[other].model, gpu->model) != 0)
            continue;
        is_connected = true;
        int other_count = count_links_up(&gpus[other]);
        if (is_optional ? up_count > 0 || counts_has_link_to(&gpus[other], FAR_SWITCH)
                        : other_count == gpu->nvlinks.count)
            observation->local.value = fmaxf(observation->local.value, (float)other_count);
    }
    /* A single GPU may have nothing to connect to, and a virtual machine may have been given a
     * board's GPUs without its switches. */
    if (is_connected && !is_optional)
        observation->limit = (struct prior){(float)gpu->nvlinks.count, gpu->path.is_complete != 1};
}

/* ---- Peer access ---- */

/* The first pair mode that knows a pair's link decides. */
static enum peer_access find_access(const struct survey *survey, struct subject subject,
                                    const struct series **source, int32_t *partner) {
    static const enum peer_access by_link[LINK_COUNT] = {[LINK_NONE] = PEER_ACCESS_NONE,
                                                         [LINK_PCIE] = PEER_ACCESS_PCIE,
                                                         [LINK_NVLINK] = PEER_ACCESS_NVLINK};
    for (size_t i = 0; i < survey->series_count; i++) {
        const struct series *series = *source = survey->series[i];
        if (series->target_kind != TARGET_PEER || subject.target_index >= series->target_count)
            continue;
        *partner = series_get_partner(series, subject);
        for (size_t size = 0; *partner >= 0 && size < series->size_count; size++) {
            enum link link = series_get_link(series, series_get_index(series, subject, 0, size));
            if (by_link[link])
                return by_link[link];
        }
    }
    return PEER_ACCESS_UNKNOWN;
}

static void extract_pairs(const struct measurement_config *config, size_t gpu_index,
                          observation_vector *observations) {
    const struct survey *survey = config->inventory->survey;
    const struct series *previous_source = nullptr;
    const struct mode *mode = nullptr;
    for (size_t target = 0; target < config->inventory->peer_count; target++) {
        const struct series *source = nullptr;
        int32_t partner = -1;
        enum peer_access access =
            find_access(survey, (struct subject){gpu_index, target}, &source, &partner);
        if (!access || !inventory_is_gpu(config->inventory, (size_t)partner))
            continue;
        struct observation *observation =
            add_count(config, METRIC_PEER_ACCESS, gpu_index, partner, access, observations);
        mode = source == previous_source ? mode : metrics_find_mode(source);
        previous_source = source;
        observation->mode = mode;
        if (access != PEER_ACCESS_NVLINK &&
            limits_count_nvlinks(&survey->gpus[gpu_index], &survey->gpus[partner]))
            observation->limit.value = PEER_ACCESS_NVLINK;
    }
}

/* Where a full mesh connects some GPUs of a node, its other GPUs of that model belong in it.
 * `degrees` is scratch space with an entry for each GPU. */
static void expect_mesh(const struct inventory *inventory, struct observation *node_observations,
                        size_t count, enum peer_access access, size_t *degrees) {
    struct observation *end = node_observations + count;
    size_t member_count = 0, pair_count = 0;
    FOR_EACH_NODE_GPU (gpu_index, inventory, node_observations->node_index)
        degrees[gpu_index] = 0;
    for (const struct observation *pair = node_observations; pair < end; pair++)
        if (pair->metric == METRIC_PEER_ACCESS && pair->value >= (float)access) {
            pair_count++;
            member_count += !degrees[pair->gpu_index]++;
        }
    if (member_count < MIN_MESH_GPUS || pair_count != member_count * (member_count - 1))
        return;
    for (struct observation *pair = node_observations; pair < end; pair++)
        if (pair->metric == METRIC_PEER_ACCESS &&
            inventory->gpus[pair->gpu_index].memory == inventory->gpus[pair->partner].memory &&
            (degrees[pair->gpu_index] || degrees[pair->partner]))
            pair->local = (struct prior){access, access != PEER_ACCESS_NVLINK};
}

static void extract_gpu(const struct measurement_config *config, size_t gpu_index,
                        observation_vector *observations) {
    const struct gpu_record *gpu = &config->inventory->survey->gpus[gpu_index];
    struct pcie_hop hop = limits_get_slowest_hop(gpu);
    if (limits_get_pcie_rate(hop.gen_max, hop.width_max) > 0) {
        add_count(config, METRIC_SLOT_WIDTH, gpu_index, -1, hop.width_max, observations);
        add_count(config, METRIC_SLOT_GEN, gpu_index, -1, hop.gen_max, observations);
    }
    if (has_nvlinks(config->inventory, gpu_index))
        extract_nvlinks(config, gpu_index, observations);
    /* A GH200 uses all its C2C links. Where a Grace serves two GPUs, each may use half. */
    if (gpu->nvlinks.c2c_links_up >= 0)
        add_count(config, METRIC_C2C_COUNT, gpu_index, -1, gpu->nvlinks.c2c_links_up, observations)
            ->limit.value = strstr(gpu->model, "GH200") ? (float)gpu->nvlinks.c2c_links : 0;
    extract_pairs(config, gpu_index, observations);
}

void counts_extract_observations(const struct measurement_config *config,
                                 observation_vector *observations) {
    const struct inventory *inventory = config->inventory;
    size_t *degrees = alloc_zeroed(inventory->survey->gpu_count, sizeof *degrees);
    for (size_t node_index = 0; node_index < inventory->survey->node_count; node_index++) {
        size_t first = observations->count;
        FOR_EACH_NODE_GPU (gpu_index, inventory, node_index)
            if (inventory_is_gpu(inventory, gpu_index))
                extract_gpu(config, gpu_index, observations);
        for (enum peer_access access = PEER_ACCESS_PCIE;
             observations->count > first && access <= PEER_ACCESS_NVLINK; access++)
            expect_mesh(inventory, observations->items + first, observations->count - first, access,
                        degrees);
    }
    free(degrees);
}
