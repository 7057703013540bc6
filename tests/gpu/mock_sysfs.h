/* A mock /sys and /proc in a temporary directory, which gpu/system.h then reads. Paths are absolute
 * within the mock. */
#pragma once

#include <stddef.h>

/* Creates an empty mock, or empties the existing one. It is removed when the process exits. */
void mock_sysfs_reset();

/* These create the parent directories, and abort on failure. */
void mock_sysfs_write_bytes(const char *directory, const char *name, const void *bytes,
                            size_t size);
[[gnu::format(printf, 3, 4)]] void mock_sysfs_write_line(const char *directory, const char *name,
                                                         const char *format, ...);
void mock_sysfs_create_link(const char *directory, const char *name, const char *target);

/* Adds a PCI function on the root bus, with its link in /sys/bus/pci/devices, and links
 * `class_directory`/device to it. */
void mock_sysfs_add_pci_device(const char *class_directory, const char *pci, int vendor);

/* Adds an active port of an RDMA device, and the device's PCI function unless `pci` is nullptr. */
void mock_sysfs_add_rdma_port(const char *device, int port, const char *link_layer, int gigabits,
                              const char *pci, int vendor);
