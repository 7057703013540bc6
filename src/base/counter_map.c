#include "base/counter_map.h"

#include <stdlib.h>

#include "base/alloc.h"

size_t counter_map_add(struct counter_map *map, char *key, size_t increment) {
    size_t previous_count = map->keys.count, previous_capacity = map->keys.capacity;
    size_t index = (size_t)string_table_add_owned(&map->keys, key);
    if (map->keys.capacity != previous_capacity)
        map->counts = alloc_resize(map->counts, map->keys.capacity, sizeof *map->counts);
    if (index == previous_count)
        map->counts[index] = 0;
    return map->counts[index] += increment;
}

void counter_map_free(struct counter_map *map) {
    string_table_free(&map->keys);
    free(map->counts);
    *map = (struct counter_map){};
}
