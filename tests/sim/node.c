/* A process's simulated node: its name, CPUs, memory and GPUs. */
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "cli/commands.h"
#include "mpi/launcher.h"
#include "placement/driver_inventory.h"
#include "placement/host_memory.h"
#include "placement/topology.h"
#include "sim.h"

struct sim sim = {.activity = {.contender_count = 1, .sharing_rank_count = 1}};

WRAP(command_run);
WRAP(topology_get_host_name);
WRAP(topology_describe_cpu);
WRAP(topology_plan_bindings);
WRAP(host_memory_get_available);
WRAP(driver_inventory_count_gpus);

static bool can_open_device_file(const struct sim_gpu *gpu) {
    const char *prefix = getenv("BWSURVEY_SIM_DEVICES");
    char *path = string_format("%s%d", prefix ? prefix : "", gpu->position);
    bool allowed = !prefix || access(path, R_OK) == 0;
    free(path);
    return allowed;
}

static void list_node_gpus(void) {
    for (const struct sim_gpu *gpu = sim.gpus; gpu < sim.gpus + sim.gpu_count; gpu++) {
        if (strcmp(gpu->node, sim.local_gpu->node) != 0)
            continue;
        sim.node_gpus[sim.node_gpu_count++] = gpu;
        if (!sim_has_fault(gpu, FAULT_MISSING, "") && can_open_device_file(gpu))
            sim.present[sim.present_count++] = gpu;
    }
}

/* MIG slices share an address. */
const struct sim_gpu *sim_find_gpu(const char *pci) {
    const struct sim_gpu *found = nullptr;
    for (int i = sim.node_gpu_count; i--;)
        found = strcasecmp(sim.node_gpus[i]->pci, pci) == 0 ? sim.node_gpus[i] : found;
    if (sim.visible_gpu_count == 1 && strcasecmp(sim.visible[0]->pci, pci) == 0)
        found = sim.visible[0];
    sim.queried_gpu = sim.queried_gpu ? sim.queried_gpu : found;
    return found;
}

/* A Slurm step that requested no GPU must see none. */
static bool is_step_without_gpus(void) {
    return sim.uses_host_name && getenv("SLURM_JOB_ID") && !getenv("CUDA_VISIBLE_DEVICES") &&
           !getenv("BWSURVEY_SIM_DEVICES");
}

static void start_as_host(void) {
    struct host host;
    __real_topology_get_host_name(&host);
    sim.uses_host_name = true;
    for (size_t i = sim.gpu_count; i--;)
        sim.local_gpu = strcmp(sim.gpus[i].node, host.name) == 0 ? &sim.gpus[i] : sim.local_gpu;
    if (sim.local_gpu && !is_step_without_gpus())
        list_node_gpus();
}

/* Sets CUDA_VISIBLE_DEVICES as a launcher would. Without a launcher, the node is that of the first
 * line, and every rank sees all of its GPUs. A process sees at most one MIG slice. */
static void start_as_description_line(bool is_all_visible) {
    struct launch launch = launcher_read_environment();
    sim.local_gpu = &sim.gpus[launch.is_standalone ? 0 : (size_t)launch.rank % sim.gpu_count];
    list_node_gpus();
    if (launch.is_standalone || (is_all_visible && !sim.local_gpu->model->mig_profile[0]))
        unsetenv("CUDA_VISIBLE_DEVICES");
    else
        setenv("CUDA_VISIBLE_DEVICES", sim.local_gpu->uuid, 1);
}

bool sim_start(struct error *err) {
    const char *path = getenv("BWSURVEY_SIM"), *visibility = getenv("BWSURVEY_SIM_SEES");
    if (!path)
        return error_set(err, "set BWSURVEY_SIM to a file with a line `NODE MODEL` for each rank");
    if (!sim_read_description(path, err))
        return false;
    if (!visibility || strcasecmp(visibility, "own") == 0 || strcasecmp(visibility, "all") == 0)
        start_as_description_line(visibility && strcasecmp(visibility, "all") == 0);
    else if (strcasecmp(visibility, "host") == 0)
        start_as_host();
    else
        return error_set(err, "BWSURVEY_SIM_SEES is '%s', not own, all or host", visibility);
    sim_network_start();
    return true;
}

/* All ranks get the same error from the description, so only rank 0 prints it. */
int __wrap_command_run(const struct options *options) {
    struct error err;
    sim.soak_get_duration = plan_get_soak_seconds(&options->request);
    if (sim_start(&err))
        return __real_command_run(options);
    return launcher_read_environment().rank == 0 ? error_print(&err) : EXIT_PASSED;
}

void __wrap_topology_get_host_name(struct host *host) {
    __real_topology_get_host_name(host);
    if (sim.local_gpu)
        STRING_COPY(host->name, sim.local_gpu->node);
}

void __wrap_topology_describe_cpu(hwloc_topology_t topology, struct host *host) {
    (void)topology;
    STRING_COPY(host->cpu_model, sim.local_gpu ? sim.local_gpu->model->cpu_model : "Simulated CPU");
    host->cpu_cache_bytes = 64 * MIB;
}

/* Workers run on the real machine's CPUs. All of these are local to each GPU, or none with the
 * `numa` fault. */
void __wrap_topology_plan_bindings(hwloc_topology_t topology, const struct mask *allowed,
                                   const struct gpu_record *gpus, size_t count,
                                   struct binding *bindings) {
    __real_topology_plan_bindings(topology, allowed, gpus, count, bindings);
    for (size_t i = 0; i < count; i++) {
        bool is_remote = false;
        for (const struct sim_gpu *gpu = sim.gpus; gpu < sim.gpus + sim.gpu_count; gpu++)
            is_remote |= strcmp(gpu->uuid, gpus[i].uuid) == 0 && sim_has_fault(gpu, FAULT_NUMA, "");
        unsigned bus = 0;
        sscanf(gpus[i].pci, "%*x:%x", &bus);
        bindings[i].socket = sim_get_socket((int)bus);
        bindings[i].local_nodes = mask_from_index(sim_get_near_numa_node((int)bus));
        memset(&bindings[i].local_cpus, is_remote ? 0 : 0xff, sizeof bindings[i].local_cpus);
        bindings[i].local_cpus.words[MASK_WORDS - 1] = 1;
    }
}

uint64_t __wrap_host_memory_get_available(const char *root) {
    (void)root;
    return 1024 * GIB;
}

/* A missing GPU still has its device file. MIG slices count as one card. */
struct driver_inventory __wrap_driver_inventory_count_gpus(const char *root) {
    (void)root;
    struct driver_inventory inventory = {0, 0};
    for (const struct sim_gpu *gpu = sim.gpus; sim.local_gpu && gpu < sim.gpus + sim.gpu_count;
         gpu++)
        if (strcmp(gpu->node, sim.local_gpu->node) == 0 &&
            !(gpu->model->mig_profile[0] && gpu->position)) {
            inventory.installed += !sim_has_fault(gpu, FAULT_MISSING, "");
            inventory.reachable += can_open_device_file(gpu) && !is_step_without_gpus();
        }
    inventory.reachable =
        inventory.reachable < inventory.installed ? inventory.reachable : inventory.installed;
    return inventory;
}
