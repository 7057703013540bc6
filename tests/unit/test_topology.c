/* Binding on synthetic topologies of two sockets, each with four cores of two threads. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "unit/check.h"
#include "unit/machine.h"

static void write_sets(FILE *out, unsigned cpus, unsigned nodes) {
    fprintf(out,
            " cpuset=\"0x%x\" complete_cpuset=\"0x%x\" nodeset=\"0x%x\" complete_nodeset=\"0x%x\"",
            cpus, cpus, nodes, nodes);
}

static void write_object(FILE *out, const char *type, int index, unsigned cpus, unsigned nodes,
                         const char *suffix) {
    fprintf(out, "<object type=\"%s\" os_index=\"%d\"", type, index);
    write_sets(out, cpus, nodes);
    fputs(suffix, out);
}

static void write_gpu(FILE *out, int bus) {
    fprintf(out,
            "<object type=\"PCIDev\" pci_busid=\"0000:%02x:00.0\" "
            "pci_type=\"0302 [10de:2330] [10de:16c1] a1\"/>",
            bus);
}

/* Two GPUs on each socket and one of unknown locality. With `has_gpu_memory`, each socket
 * also has a CPU-less NUMA node, as on Grace. */
static struct machine *create_machine(bool has_gpu_memory) {
    char *xml = nullptr;
    size_t length = 0;
    FILE *out = open_memstream(&xml, &length);
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">\n", out);
    write_object(out, "Machine", 0, 0xffff, has_gpu_memory ? 0xf : 0x3, ">");
    for (int socket = 0; socket < 2; socket++) {
        unsigned cpus = 0xffU << 8 * socket, nodes = (has_gpu_memory ? 0x5U : 0x1U) << socket;
        write_object(out, "Package", socket, cpus, nodes, ">");
        for (int node = socket; node < (has_gpu_memory ? 4 : 2); node += 2)
            write_object(out, "NUMANode", node, cpus, 1U << node, " local_memory=\"1000000000\"/>");
        for (int cpu = 8 * socket; cpu < 8 * socket + 8; cpu += 2) {
            write_object(out, "Core", cpu / 2, 3U << cpu, nodes, ">");
            write_object(out, "PU", cpu, 1U << cpu, nodes, "/>");
            write_object(out, "PU", cpu + 1, 2U << cpu, nodes, "/></object>");
        }
        write_gpu(out, 16 * socket + 1);
        write_gpu(out, 16 * socket + 2);
        fputs("</object>", out);
    }
    write_gpu(out, 0x80);
    fputs("</object></topology>\n", out);
    fclose(out);
    struct machine *machine = alloc_zeroed(1, sizeof *machine);
    machine->topology = topology_create();
    CHECK(hwloc_topology_set_xmlbuffer(machine->topology, xml, (int)length + 1) == 0 &&
          hwloc_topology_load(machine->topology) == 0);
    free(xml);
    machine_find_gpus(machine);
    CHECK(machine->count == 5);
    return machine;
}

static void free_machine(struct machine *machine) {
    hwloc_topology_destroy(machine->topology);
    free(machine);
}

static void test_partitions_local_cores(bool has_gpu_memory) {
    struct machine *machine = create_machine(has_gpu_memory);
    const char *expected[] = {"0-3", "4-7", "8-11", "12-15"};
    machine_plan_bindings(machine, "0-15");
    for (int i = 0; i < 4; i++) {
        CHECK_STRING(mask_format_list(&machine->bindings[i].cpus), expected[i]);
        CHECK(machine->bindings[i].memory_node == i / 2 && machine->bindings[i].socket == i / 2);
    }
    /* A GPU of unknown locality gets all CPUs, and no NUMA node or socket. */
    CHECK_STRING(mask_format_list(&machine->bindings[4].cpus), "0-15");
    CHECK_STRING(mask_format_list(&machine->bindings[4].local_cpus), "");
    CHECK(machine->bindings[4].memory_node == -1 && machine->bindings[4].socket == -1);
    free_machine(machine);
}

static void test_uses_only_allowed_cpus(void) {
    struct machine *machine = create_machine(false);
    machine->count = 4;
    machine_plan_bindings(machine, "0-7");
    CHECK_STRING(mask_format_list(&machine->bindings[3].cpus), "6-7");
    CHECK_STRING(mask_format_list(&machine->bindings[3].local_cpus), "8-15");
    CHECK(machine->bindings[3].memory_node == 1);
    machine_plan_bindings(machine, "2-3,9");
    CHECK_STRING(mask_format_list(&machine->bindings[1].cpus), "2-3");
    CHECK_STRING(mask_format_list(&machine->bindings[2].cpus), "9");
    /* A GPU without a rank gets no core partition. */
    machine->records[1].rank = -1;
    machine_plan_bindings(machine, "0-15");
    CHECK_STRING(mask_format_list(&machine->bindings[0].cpus), "0-7");
    free_machine(machine);
}

static void test_single_numa_node_is_local_to_every_gpu(void) {
    struct machine *machine = alloc_zeroed(1, sizeof *machine);
    struct host host = {};
    machine->topology = topology_create();
    hwloc_topology_set_synthetic(machine->topology, "pack:1 l3:1(size=33554432) core:4 pu:1");
    hwloc_topology_load(machine->topology);
    machine_add_gpu(machine, "0000:00:06.0");
    machine_plan_bindings(machine, "0-3");
    CHECK_STRING(mask_format_list(&machine->bindings[0].local_nodes), "0");
    topology_describe_cpu(machine->topology, &host);
    CHECK(host.cpu_cache_bytes == 33554432);
    free_machine(machine);
}

static void test_lists_measurable_numa_nodes(void) {
    static struct numa_nodes nodes;
    struct machine *machine = create_machine(true);
    struct mask allowed = {{0x030f}};
    topology_list_numa_nodes(machine->topology, &allowed, &nodes);
    CHECK(nodes.count == 4 && !nodes.only_one && nodes.items[1].number == 1 &&
          nodes.items[1].socket == 1);
    CHECK_STRING(mask_format_list(&nodes.items[1].cpus), "8-9");
    /* CPU-less nodes count as memory expanders unless their subtype is GPUMemory. */
    CHECK(nodes.items[1].has_cpus && !nodes.items[2].has_cpus && !nodes.items[3].cpus.words[0]);
    hwloc_get_numanode_obj_by_os_index(machine->topology, 2)->subtype = strdup("GPUMemory");
    hwloc_get_numanode_obj_by_os_index(machine->topology, 3)->attr->numanode.local_memory = 0;
    hwloc_nodeset_t allowed_nodes = hwloc_bitmap_alloc();
    hwloc_bitmap_set_range(allowed_nodes, 1, 3);
    CHECK(hwloc_topology_allow(machine->topology, nullptr, allowed_nodes,
                               HWLOC_ALLOW_FLAG_CUSTOM) == 0);
    topology_list_numa_nodes(machine->topology, &allowed, &nodes);
    CHECK(nodes.count == 1 && nodes.items[0].number == 1 && !nodes.only_one);
    hwloc_bitmap_free(allowed_nodes);
    free_machine(machine);
}

static void test_records_effective_binding(void) {
    struct gpu_record record = gpu_record_make_unknown();
    struct binding binding = {.cpus = binding_get_allowed_cpus(), .memory_node = -1};
    binding.local_cpus.words[MASK_WORDS - 1] = 1;
    binding.local_nodes.words[0] = 0x2;
    CHECK(binding_apply(&binding, &record) >= 1 && record.remote_cpus == 1);
    CHECK_STRING(record.cpus, mask_format_list(&binding.cpus));
    for (int node = -1; node < 2; node++) {
        record.numa_memory = node;
        record.remote_memory = -1;
        binding_classify_memory(&binding, &record);
        CHECK(record.remote_memory == (node < 0 ? -1 : node != 1));
    }
}

int main(void) {
    test_partitions_local_cores(false);
    test_partitions_local_cores(true);
    test_uses_only_allowed_cpus();
    test_lists_measurable_numa_nodes();
    test_single_numa_node_is_local_to_every_gpu();
    test_records_effective_binding();
    return check_report_results();
}
