#include "unit/machine.h"

#include <stdio.h>

#include "base/string_util.h"

void machine_add_gpu(struct machine *machine, const char *pci) {
    struct gpu_record *record = &machine->records[machine->count];
    *record = gpu_record_make_unknown();
    record->rank = (int32_t)machine->count++;
    STRING_COPY(record->pci, pci);
}

void machine_find_gpus(struct machine *machine) {
    for (hwloc_obj_t device = nullptr;
         (device = hwloc_get_next_pcidev(machine->topology, device));) {
        const struct hwloc_pcidev_attr_s *attributes = &device->attr->pcidev;
        char pci[32];
        snprintf(pci, sizeof pci, "%04x:%02x:%02x.0", (unsigned)attributes->domain, attributes->bus,
                 attributes->dev);
        if (attributes->vendor_id == 0x10de && attributes->class_id >> 8 == 3)
            machine_add_gpu(machine, pci);
    }
}

void machine_plan_bindings(struct machine *machine, const char *allowed) {
    struct mask mask;
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(bitmap, allowed);
    hwloc_bitmap_to_ulongs(bitmap, MASK_WORDS, mask.words);
    hwloc_bitmap_free(bitmap);
    topology_plan_bindings(machine->topology, &mask, machine->records, machine->count,
                           machine->bindings);
}

const char *mask_format_list(const struct mask *mask) {
    static char list[256];
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    hwloc_bitmap_from_ulongs(bitmap, MASK_WORDS, mask->words);
    hwloc_bitmap_list_snprintf(list, sizeof list, bitmap);
    hwloc_bitmap_free(bitmap);
    return list;
}
