/* A set of host names that ignores letter case. A short name matches itself in any domain, while
 * names in two domains differ. A zeroed struct is empty. */
#pragma once

#include "base/string_table.h"

struct node_set {
    struct string_table full_names, short_names;
};

/* `name` in lower case and, if `is_short`, without its domain. The caller frees it. */
char *node_name_fold(const char *name, bool is_short);

void node_set_add(struct node_set *set, const char *name);
bool node_set_contains(const struct node_set *set, const char *name);
void node_set_free(struct node_set *set);
