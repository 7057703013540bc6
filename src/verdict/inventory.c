/* Assigns GPUs, P2P pairs and network endpoints to cohorts. */
#include "verdict/inventory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/order.h"
#include "model/groups.h"
#include "model/limits.h"
#include "verdict/rules.h"

/* A NIC path that this fraction of a slot's nodes have can be their design. */
constexpr double COMMON_PATH_FRACTION = 0.25;
constexpr int64_t MAX_NODE_SIZE = INT32_MAX;

int32_t inventory_get_cohort(const struct inventory *inventory, char tag, int64_t first,
                             int64_t second, int64_t third_id) {
    char key[64];
    snprintf(key, sizeof key, "%c%" PRIx64 " %" PRIx64 " %" PRIx64, tag, (uint64_t)first,
             (uint64_t)second, (uint64_t)third_id);
    return string_table_add(inventory->cohort_ids, key);
}

static void assign_gpu(struct inventory *inventory, size_t gpu_index, const char *host_link,
                       int32_t working_count) {
    const struct gpu_record *gpu = &inventory->survey->gpus[gpu_index];
    struct gpu_cohorts *cohorts = &inventory->gpus[gpu_index];
    struct string_table *ids = inventory->cohort_ids;
    /* The slots of a job that has only some of a node's GPUs correspond to no other node's. */
    int64_t node_size =
        gpu->is_partial_allocation == 1
            ? MAX_NODE_SIZE + gpu->node_index
            : (int64_t)gpu_partition_get(&inventory->nodes, (size_t)gpu->node_index).count;
    int32_t card =
        string_table_add_owned(ids, string_format("\t%s\t%s", gpu->model, gpu->mig_profile));
    int32_t machine =
        string_table_add_owned(ids, string_format("\t%d\t%s\t", card, gpu->cpu_model));
    cohorts->memory = inventory_get_cohort(
        inventory, 'm', card, gpu->memory_peak < MIN_HBM_PEAK ? gpu->memory_bytes >> 30 : 0, 0);
    cohorts->link = string_table_add_owned(
        ids, string_format("l%d %d %s", machine, gpu->sharing_rank_count, host_link));
    cohorts->host = inventory_get_cohort(inventory, 'h', cohorts->link, working_count, 0);
    cohorts->slot = inventory_get_cohort(inventory, 's', machine, node_size, gpu->slot);
    cohorts->link_slot =
        node_size > 1 ? inventory_get_cohort(inventory, 't', cohorts->link, cohorts->slot, 0) : -1;
    cohorts->host_slot = inventory_get_cohort(inventory, 't', cohorts->host, cohorts->slot, 0);
}

static void assign_node(struct inventory *inventory, size_t node_index,
                        const struct short_string *host_links) {
    const struct gpu_record *gpus = inventory->survey->gpus;
    struct string_table uuids = {}, nic_names = {};
    int32_t working_count = 0;
    FOR_EACH_NODE_GPU (gpu_index, inventory, node_index) {
        working_count += gpus[gpu_index].status == STATUS_OK;
        for (int i = 0; i < gpus[gpu_index].network.nic_count; i++)
            string_table_add(&nic_names, gpus[gpu_index].network.nics[i].name);
    }
    size_t *last_records =
        alloc_zeroed(gpu_partition_get(&inventory->nodes, node_index).count, sizeof *last_records);
    FOR_EACH_NODE_GPU (gpu_index, inventory, node_index) {
        const struct gpu_record *gpu = &gpus[gpu_index];
        struct gpu_cohorts *cohorts = &inventory->gpus[gpu_index];
        *cohorts = (struct gpu_cohorts){-1,
                                        -1,
                                        -1,
                                        -1,
                                        -1,
                                        -1,
                                        -1,
                                        -1,
                                        .primary = gpu_index,
                                        .typical_endpoint = -1,
                                        .node_nic_count = (int32_t)nic_names.count};
        if (*gpu->uuid) {
            size_t known_count = uuids.count, id = (size_t)string_table_add(&uuids, gpu->uuid);
            if (id < known_count) {
                cohorts->primary = inventory->gpus[last_records[id]].primary;
                inventory->gpus[last_records[id]].next_record_index = gpu_index;
            }
            last_records[id] = gpu_index;
        }
        if (*gpu->uuid || *gpu->model || gpu->status == STATUS_OK)
            assign_gpu(inventory, gpu_index, host_links[gpu_index].string, working_count);
    }
    free(last_records);
    string_table_free(&uuids);
    string_table_free(&nic_names);
}

/* Of two drivers that are equally common, the newer counts as the majority's. */
static void find_majority_drivers(struct inventory *inventory) {
    const struct survey *survey = inventory->survey;
    struct counter_map counts = {};
    struct {
        const char *driver;
        size_t count;
    } *majorities = alloc_zeroed(inventory->cohort_ids->count, sizeof *majorities);
    for (size_t i = 0; i < survey->gpu_count; i++) {
        const char *driver = survey->gpus[i].driver;
        int32_t cohort = inventory->gpus[i].memory;
        size_t count = cohort >= 0 && *driver
                           ? counter_map_add(&counts, string_format("%d %s", cohort, driver), 1)
                           : 0;
        if (count && (count > majorities[cohort].count ||
                      (count == majorities[cohort].count &&
                       strverscmp(driver, majorities[cohort].driver) > 0)))
            majorities[cohort] = (typeof(*majorities)){driver, count};
    }
    for (size_t i = 0; i < survey->gpu_count; i++) {
        const char *driver = survey->gpus[i].driver;
        int32_t cohort = inventory->gpus[i].memory;
        if (cohort >= 0 && *driver && strcmp(driver, majorities[cohort].driver) != 0)
            inventory->gpus[i].majority_driver = majorities[cohort].driver;
    }
    free(majorities);
    counter_map_free(&counts);
}

/* ---- Endpoints ---- */

static int get_port_rate(const struct network_path *path) {
    return path->nics->rate > 0 ? (int)fmin(ceil(path->nics->rate), 1e9) : 0;
}

static int compare_paths(const struct inventory *inventory, size_t first, size_t second) {
    const struct network_path *a = &inventory->survey->gpus[first].network,
                              *b = &inventory->survey->gpus[second].network;
    ORDER_BY(a->transport, b->transport);
    ORDER_BY(inventory->gpus[first].node_nic_count, inventory->gpus[second].node_nic_count);
    ORDER_BY(a->gpudirect, b->gpudirect);
    ORDER_BY(get_port_rate(a), get_port_rate(b));
    return 0;
}

static char *format_path_key(const struct inventory *inventory, size_t gpu_index) {
    const struct network_path *path = &inventory->survey->gpus[gpu_index].network;
    return string_format("%d %d %d %d %d %s", inventory->gpus[gpu_index].slot, path->transport,
                         inventory->gpus[gpu_index].node_nic_count, path->gpudirect,
                         get_port_rate(path), path->nics->adapter);
}

/* An endpoint with an uncommon path, as after a fault, is in the cohort of its slot's typical one.
 */
static void assign_endpoint(struct inventory *inventory, size_t gpu_index) {
    const struct gpu_record *gpu = &inventory->survey->gpus[gpu_index];
    struct gpu_cohorts *cohorts = &inventory->gpus[gpu_index];
    const struct network_path *path =
        cohorts->has_common_nic_path || cohorts->typical_endpoint < 0
            ? &gpu->network
            : &inventory->survey->gpus[cohorts->typical_endpoint].network;
    cohorts->endpoint = string_table_add_owned(
        inventory->cohort_ids,
        string_format("e%d %d %d %d %d %d %d %s", cohorts->memory, gpu->telemetry.link_gen_max,
                      gpu->telemetry.link_width_max, path->transport, path->gpudirect,
                      get_port_rate(path), path->nic_count, gpu->network.nics->adapter));
    cohorts->endpoint_slot =
        inventory_get_cohort(inventory, 't', cohorts->endpoint, cohorts->slot, 0);
}

static void assign_endpoints(struct inventory *inventory) {
    const struct survey *survey = inventory->survey;
    struct counter_map path_counts = {};
    struct {
        size_t count;
        int32_t typical_number; /* 1 + its GPU's index */
    } *slots = alloc_zeroed(inventory->cohort_ids->count, sizeof *slots);
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (inventory->gpus[i].slot >= 0 && survey->gpus[i].network.transport) {
            slots[inventory->gpus[i].slot].count++;
            counter_map_add(&path_counts, format_path_key(inventory, i), 1);
        }
    for (size_t i = 0; i < survey->gpu_count; i++) {
        if (inventory->gpus[i].slot < 0 || !survey->gpus[i].network.transport)
            continue;
        auto slot = &slots[inventory->gpus[i].slot];
        size_t count = counter_map_add(&path_counts, format_path_key(inventory, i), 0);
        bool is_common = (double)count >= COMMON_PATH_FRACTION * (double)slot->count;
        inventory->gpus[i].has_common_nic_path = is_common && count >= MIN_FLEET_NODES;
        if (is_common && (!slot->typical_number ||
                          compare_paths(inventory, i, (size_t)slot->typical_number - 1) > 0))
            slot->typical_number = (int32_t)i + 1;
    }
    for (size_t i = 0; i < survey->gpu_count; i++)
        if (inventory->gpus[i].slot >= 0) {
            inventory->gpus[i].typical_endpoint = slots[inventory->gpus[i].slot].typical_number - 1;
            assign_endpoint(inventory, i);
        }
    free(slots);
    counter_map_free(&path_counts);
}

/* ---- P2P pairs ---- */

static char *format_slots_key(const struct inventory *inventory, size_t gpu_index, size_t partner) {
    return string_format("%d %d", inventory->gpus[gpu_index].slot, inventory->gpus[partner].slot);
}

/* A pair whose NVLinks are unknown is assumed to have the most that its node type has there. */
static void find_max_nvlinks(struct inventory *inventory) {
    const struct survey *survey = inventory->survey;
    bool has_unknown = false;
    for (size_t i = 0; i < survey->gpu_count; i++)
        has_unknown |= inventory_is_gpu(inventory, i) && survey->gpus[i].nvlinks.count < 0;
    for (size_t i = 0; has_unknown && inventory->peer_count && i < survey->gpu_count; i++) {
        if (survey->gpus[i].nvlinks.count <= 0)
            continue;
        FOR_EACH_NODE_GPU (partner, inventory, survey->gpus[i].node_index) {
            size_t count = (size_t)limits_count_nvlinks(&survey->gpus[i], &survey->gpus[partner]);
            size_t max = counter_map_add(&inventory->max_nvlinks,
                                         format_slots_key(inventory, i, partner), 0);
            if (count > max)
                counter_map_add(&inventory->max_nvlinks, format_slots_key(inventory, i, partner),
                                count - max);
        }
    }
}

/* NVLink's rate does not depend on the slots or the CPU; that of PCIe does. */
static struct pair_cohorts assign_pair(const struct inventory *inventory, size_t gpu_index,
                                       size_t partner, enum link link) {
    const struct gpu_cohorts *a = &inventory->gpus[gpu_index], *b = &inventory->gpus[partner];
    const struct gpu_record *gpus = inventory->survey->gpus;
    int64_t count =
        link == LINK_NVLINK ? limits_count_nvlinks(&gpus[gpu_index], &gpus[partner]) : 0;
    if (!count && (link == LINK_NVLINK || link == LINK_UNKNOWN) &&
        inventory->max_nvlinks.keys.count) {
        char *key = format_slots_key(inventory, gpu_index, partner);
        int32_t id = string_table_find(&inventory->max_nvlinks.keys, key);
        count = id < 0 ? 0 : (int64_t)inventory->max_nvlinks.counts[id];
        free(key);
    }
    int32_t cohort = link == LINK_NVLINK || count
                         ? inventory_get_cohort(inventory, 'n', a->memory, b->memory, count)
                         : inventory_get_cohort(inventory, 'p', a->link, b->link, link);
    return (struct pair_cohorts){
        (int32_t)partner, (int32_t)link, cohort,
        count ? -1 : inventory_get_cohort(inventory, 'q', cohort, a->slot, b->slot), count > 0};
}

const struct pair_cohorts *inventory_get_pair(const struct inventory *inventory,
                                              const struct series *series, size_t measurement) {
    struct subject subject = series_get_key(series, measurement).subject;
    int32_t partner = series_get_partner(series, subject);
    if (partner < 0 || !inventory_is_gpu(inventory, (size_t)partner) ||
        (size_t)partner == subject.gpu_index)
        return nullptr;
    enum link link = series_get_link(series, measurement);
    struct pair_cohorts *pair =
        &inventory->pairs[subject.gpu_index * inventory->peer_count + subject.target_index];
    if (pair->partner != partner || pair->link != (int32_t)link)
        *pair = assign_pair(inventory, subject.gpu_index, (size_t)partner, link);
    return pair;
}

struct inventory inventory_make(const struct survey *survey, struct string_table *cohort_ids) {
    struct inventory inventory = {.survey = survey,
                                  .cohort_ids = cohort_ids,
                                  .gpus = alloc_zeroed(survey->gpu_count, sizeof *inventory.gpus),
                                  .nodes = gpu_partition_by_node(survey)};
    struct short_string *host_links = groups_describe_host_links(survey);
    for (size_t node_index = 0; node_index < survey->node_count; node_index++)
        assign_node(&inventory, node_index, host_links);
    free(host_links);
    find_majority_drivers(&inventory);
    assign_endpoints(&inventory);
    for (size_t i = 0; i < survey->series_count; i++)
        if (survey->series[i]->target_kind == TARGET_PEER &&
            survey->series[i]->target_count > inventory.peer_count)
            inventory.peer_count = survey->series[i]->target_count;
    inventory.pairs =
        alloc_zeroed(survey->gpu_count * inventory.peer_count, sizeof *inventory.pairs);
    for (size_t i = 0; i < survey->gpu_count * inventory.peer_count; i++)
        inventory.pairs[i].partner = -1;
    find_max_nvlinks(&inventory);
    return inventory;
}

void inventory_free(struct inventory *inventory) {
    free(inventory->gpus);
    free(inventory->pairs);
    counter_map_free(&inventory->max_nvlinks);
    gpu_partition_free(&inventory->nodes);
}

size_t inventory_count_node_gpus(const struct inventory *inventory, size_t node_index) {
    size_t count = 0;
    FOR_EACH_NODE_GPU (gpu_index, inventory, node_index)
        count += inventory_is_gpu(inventory, gpu_index);
    return count;
}

size_t inventory_count_partners(const struct inventory *inventory, size_t gpu_index) {
    size_t count = 0;
    for (size_t target = 0; target < inventory->peer_count; target++)
        count += inventory->pairs[gpu_index * inventory->peer_count + target].partner >= 0;
    return count;
}
