/* Divides the NICs of a PCIe switch among its GPUs. */
#include "run/network/ports.h"

#include <stdlib.h>

#include "base/string_util.h"
#include "run/network/port_list.h"

static int compare_nic_names(const void *first, const void *second) {
    return strverscmp(((const struct nic *)first)->name, ((const struct nic *)second)->name);
}

/* Returns whether this is the first connection that shows the endpoint's RDMA ports. */
static bool discover_nearby_nics(struct endpoint *endpoint, const struct network_path *path) {
    if (endpoint->default_path.nic_count || path->transport != NET_RDMA || !path->nic_count)
        return false;
    endpoint->default_path = *path;
    qsort(endpoint->default_path.nics, (size_t)path->nic_count, sizeof *path->nics,
          compare_nic_names);
    return true;
}

static bool have_same_nics(const struct network_path *first, const struct network_path *second) {
    return strcmp(port_list_from_nics(first->nics, first->nic_count).names,
                  port_list_from_nics(second->nics, second->nic_count).names) == 0;
}

/* Of g GPUs with the same m NICs, GPU k gets NICs k m / g up to (k + 1) m / g, and at least one. */
static struct port_list compute_assignment(const struct network_stage *stage, size_t gpu_index) {
    const struct network_path *default_path = &stage->endpoints[gpu_index].default_path;
    const size_t *node_range =
        &stage->dispatcher.collector->first_gpu[stage->survey->gpus[gpu_index].node_index];
    int32_t sharing_gpu_count = 0, position = 0;
    for (size_t other = node_range[0]; other < node_range[1]; other++)
        if (have_same_nics(default_path, &stage->endpoints[other].default_path)) {
            sharing_gpu_count++;
            position += other < gpu_index;
        }
    if (sharing_gpu_count < 2 || default_path->nic_count < 2)
        return (struct port_list){};
    int32_t first = position * default_path->nic_count / sharing_gpu_count,
            end = (position + 1) * default_path->nic_count / sharing_gpu_count;
    return port_list_from_nics(default_path->nics + first, end > first ? end - first : 1);
}

bool ports_update_assignments(struct network_stage *stage) {
    bool has_discovery = false, has_change = false;
    FOR_EACH_GPU (gpu_index, stage)
        has_discovery |= discover_nearby_nics(&stage->endpoints[gpu_index],
                                              &stage->survey->gpus[gpu_index].network);
    if (!has_discovery)
        return false;
    FOR_EACH_GPU (gpu_index, stage) {
        struct port_list ports = compute_assignment(stage, gpu_index);
        has_change |= strcmp(ports.names, stage->endpoints[gpu_index].assigned_ports.names) != 0;
        stage->endpoints[gpu_index].assigned_ports = ports;
    }
    return has_change;
}

void ports_apply_assignments(struct network_stage *stage) {
    FOR_EACH_GPU (gpu_index, stage) {
        struct endpoint *endpoint = &stage->endpoints[gpu_index];
        stage->is_selected[gpu_index] =
            endpoint->state != ENDPOINT_EXCLUDED && *endpoint->assigned_ports.names;
        stage->tasks[gpu_index].config.ports = endpoint->assigned_ports;
        /* The port that is down may now belong to another GPU. The next round reads it again. */
        if (stage->is_selected[gpu_index])
            endpoint->state = ENDPOINT_IDLE;
    }
    endpoints_run_command(stage, NETWORK_ASSIGN_PORTS, stage->buffers, (struct sample_handler){});
}

static bool is_port_used(const struct network_stage *stage, size_t node, const char *name) {
    const size_t *node_range = &stage->dispatcher.collector->first_gpu[node];
    for (size_t gpu_index = node_range[0]; gpu_index < node_range[1]; gpu_index++) {
        const struct network_path *path = &stage->survey->gpus[gpu_index].network;
        for (int32_t i = 0; i < path->nic_count; i++)
            if (strcmp(path->nics[i].name, name) == 0)
                return true;
    }
    return false;
}

void ports_record_unused(struct network_stage *stage) {
    FOR_EACH_GPU (gpu_index, stage) {
        struct gpu_record *gpu = &stage->survey->gpus[gpu_index];
        const struct string_table *offered_ports = &stage->offered_ports[gpu->node_index];
        struct port_list unused = {};
        if (gpu->network.transport != NET_RDMA || !gpu->network.nic_count)
            continue;
        for (size_t i = 0; i < offered_ports->count; i++)
            if (!is_port_used(stage, (size_t)gpu->node_index, offered_ports->strings[i]))
                port_list_append(&unused, offered_ports->strings[i]);
        STRING_COPY(gpu->network.ports_unused, unused.names);
    }
}
