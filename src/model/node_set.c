/* Matches host names in any letter case and domain. */
#include "model/node_set.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

char *node_name_fold(const char *name, bool is_short) {
    char *folded = string_format("%.*s", (int)strcspn(name, is_short ? "." : ""), name);
    for (char *letter = folded; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return folded;
}

void node_set_add(struct node_set *set, const char *name) {
    string_table_add_owned(&set->full_names, node_name_fold(name, false));
    string_table_add_owned(&set->short_names, node_name_fold(name, true));
}

bool node_set_contains(const struct node_set *set, const char *name) {
    char *full_name = node_name_fold(name, false), *short_name = node_name_fold(name, true);
    bool is_member = string_table_find(&set->full_names, full_name) >= 0 ||
                     string_table_find(&set->full_names, short_name) >= 0 ||
                     string_table_find(&set->short_names, full_name) >= 0;
    free(full_name);
    free(short_name);
    return is_member;
}

void node_set_free(struct node_set *set) {
    string_table_free(&set->full_names);
    string_table_free(&set->short_names);
}
