/* Keeps a statically linked hwloc from depending on shared libraries of the machine. */
#include <stdlib.h>

/* The machine's hwloc plugins belong to another version of hwloc, and they start CUDA and OpenCL.
 * The built-in Linux component discovers CPUs, NUMA nodes and PCI devices. */
[[gnu::constructor]] static void disable_hwloc_plugins(void) {
    setenv("HWLOC_PLUGINS_PATH", "", 1);
}

/* hwloc calls libudev only to describe disks, and not at all once udev_new() has failed. */
void *udev_new(void) {
    return nullptr;
}

[[gnu::alias("udev_new")]] void *udev_unref(void);
[[gnu::alias("udev_new")]] void *udev_device_new_from_subsystem_sysname(void);
[[gnu::alias("udev_new")]] void *udev_device_get_property_value(void);
[[gnu::alias("udev_new")]] void *udev_device_unref(void);
