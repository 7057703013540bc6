/* Operations on the comma-separated names of a struct port_list. */
#pragma once

#include "gpu/nccl_library.h"

/* Returns the names of `count` NICs, starting at `nics`. */
struct port_list port_list_from_nics(const struct nic *nics, int32_t count);
/* Appends `name`, unless the list is full. */
void port_list_append(struct port_list *list, const char *name);
bool port_list_contains(const struct port_list *list, const char *name);
