/* Two real GPU nodes from the hwloc project's tests, which are kept beside the repository. */
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "unit/check.h"
#include "unit/machine.h"

#define TOPOLOGY_DIRECTORY "../shared/topologies/"

static void test_binds_to_local_cpus(const char *path, size_t gpu_count) {
    struct machine *machine = alloc_zeroed(1, sizeof *machine);
    char all_cpus[256];
    machine->topology = topology_create();
    CHECK(hwloc_topology_set_xml(machine->topology, path) == 0 &&
          hwloc_topology_load(machine->topology) == 0);
    machine_find_gpus(machine);
    CHECK(machine->count == gpu_count);
    hwloc_bitmap_list_snprintf(all_cpus, sizeof all_cpus,
                               hwloc_topology_get_topology_cpuset(machine->topology));
    machine_plan_bindings(machine, all_cpus);
    for (const struct binding *binding = machine->bindings;
         binding < machine->bindings + machine->count; binding++) {
        bool has_cpus = false, is_local = true;
        for (size_t word = 0; word < MASK_WORDS; word++) {
            has_cpus |= binding->cpus.words[word] != 0;
            is_local &= !(binding->cpus.words[word] & ~binding->local_cpus.words[word]);
        }
        CHECK(has_cpus && is_local && binding->memory_node >= 0 &&
              binding->local_nodes.words[0] >> binding->memory_node & 1);
    }
    CHECK(machine->bindings[0].memory_node != machine->bindings[gpu_count - 1].memory_node);
    hwloc_topology_destroy(machine->topology);
    free(machine);
}

int main(void) {
    if (access(TOPOLOGY_DIRECTORY, R_OK) != 0) {
        puts("skipped: " TOPOLOGY_DIRECTORY " does not exist");
        return CHECK_SKIPPED;
    }
    test_binds_to_local_cpus(TOPOLOGY_DIRECTORY "nvidiaDGX2.xml", 16);
    test_binds_to_local_cpus(TOPOLOGY_DIRECTORY "power8gpudistances.xml", 4);
    return check_report_results();
}
