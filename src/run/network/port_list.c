/* Builds and searches lists of port names. */
#include "run/network/port_list.h"

#include <stdio.h>
#include <string.h>

struct port_list port_list_from_nics(const struct nic *nics, int32_t count) {
    struct port_list list = {};
    for (int32_t i = 0; i < count; i++)
        port_list_append(&list, nics[i].name);
    return list;
}

void port_list_append(struct port_list *list, const char *name) {
    size_t length = strlen(list->names);
    if (length + 1 + strlen(name) < sizeof list->names)
        sprintf(list->names + length, "%s%s", length ? "," : "", name);
}

bool port_list_contains(const struct port_list *list, const char *name) {
    for (const char *entry = list->names; *entry; entry += *entry == ',') {
        size_t length = strcspn(entry, ",");
        if (length == strlen(name) && strncmp(entry, name, length) == 0)
            return true;
        entry += length;
    }
    return false;
}
