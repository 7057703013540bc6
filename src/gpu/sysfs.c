#include "gpu/sysfs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "gpu/system.h"

struct short_string sysfs_read_string(const char *directory, const char *name) {
    struct short_string line = {};
    if (!directory)
        return line;
    char *path = string_format("%s/%s", directory, name);
    system_read_line(path, line.string, sizeof line.string);
    free(path);
    return line;
}

double sysfs_read_number(const char *directory, const char *name) {
    struct short_string line = sysfs_read_string(directory, name);
    char *end = nullptr;
    double number = strtod(line.string, &end);
    return end == line.string ? NAN : number;
}

struct string_table sysfs_list_entries(const char *directory, const char *name) {
    struct string_table entries = {};
    char *path = string_format("%s/%s", directory, name), *lines = system_list_directory(path);
    for (char *cursor = lines, *line; (line = strsep(&cursor, "\n"));)
        if (*line)
            string_table_add(&entries, line);
    free(lines);
    free(path);
    return entries;
}

bool sysfs_is_pci_address(const char *name) {
    int length = 0;
    return sscanf(name, "%*x:%*x:%*x.%*x%n", &length) == 0 && length && !name[length];
}
