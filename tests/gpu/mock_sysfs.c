#include "mock_sysfs.h"

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "gpu/system.h"

static char root[PATH_MAX];

static void require_success(bool is_successful, const char *path) {
    if (!is_successful) {
        perror(path);
        abort();
    }
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

static void remove_root() {
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void mock_sysfs_reset() {
    char template[] = "/tmp/mock_sysfs-XXXXXX";
    if (*root)
        remove_root();
    else
        atexit(remove_root);
    require_success(mkdtemp(template) && realpath(template, root), template);
    system_set_root(root);
}

/* Returns the real path, which the caller frees. */
static char *create_parents(const char *directory, const char *name) {
    char *path = string_format("%s%s/%s", root, directory, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

void mock_sysfs_write_bytes(const char *directory, const char *name, const void *bytes,
                            size_t size) {
    char *path = create_parents(directory, name);
    FILE *file = fopen(path, "w");
    require_success(file, path);
    require_success(fwrite(bytes, 1, size, file) == size, path);
    require_success(fclose(file) == 0, path);
    free(path);
}

void mock_sysfs_write_line(const char *directory, const char *name, const char *format, ...) {
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    require_success(length < (int)sizeof line, name);
    line[length] = '\n';
    mock_sysfs_write_bytes(directory, name, line, (size_t)length + 1);
}

void mock_sysfs_create_link(const char *directory, const char *name, const char *target) {
    char *path = create_parents(directory, name),
         *target_path = string_format("%s%s", root, target);
    require_success(symlink(target_path, path) == 0, path);
    free(target_path);
    free(path);
}

void mock_sysfs_add_pci_device(const char *class_directory, const char *pci, int vendor) {
    char *device = string_format("/sys/devices/pci0000:00/%s", pci);
    mock_sysfs_write_line(device, "vendor", "0x%04x", (unsigned)vendor);
    mock_sysfs_create_link("/sys/bus/pci/devices", pci, device);
    mock_sysfs_create_link(class_directory, "device", device);
    free(device);
}

void mock_sysfs_add_rdma_port(const char *device, int port, const char *link_layer, int gigabits,
                              const char *pci, int vendor) {
    char *directory = string_format("/sys/class/infiniband/%s", device);
    char *port_directory = string_format("%s/ports/%d", directory, port);
    mock_sysfs_write_line(port_directory, "state", "4: ACTIVE");
    mock_sysfs_write_line(port_directory, "rate", "%d Gb/sec (4X)", gigabits);
    mock_sysfs_write_line(port_directory, "link_layer", "%s", link_layer);
    if (pci)
        mock_sysfs_add_pci_device(directory, pci, vendor);
    free(port_directory);
    free(directory);
}
