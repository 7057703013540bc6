/* A typed growable array. A zeroed vector is empty, and it owns `items`. */
#pragma once

#include <stdlib.h>

#include "base/alloc.h"

/* Declares a vector type: `typedef VECTOR(struct finding) finding_vector;`. */
#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        typeof(type) *items;                                                                       \
        size_t count, capacity;                                                                    \
    }

/* Appends a value to `*vector` and evaluates to a pointer to the new item. Pointers to earlier
 * items become invalid. The value is evaluated first, so it may refer to an item. */
#define VECTOR_PUSH(vector, ...)                                                                   \
    ({                                                                                             \
        auto pushed_to_ = (vector);                                                                \
        typeof(*pushed_to_->items) pushed_ = (__VA_ARGS__);                                        \
        if (pushed_to_->count == pushed_to_->capacity) {                                           \
            pushed_to_->capacity = 2 * pushed_to_->capacity + 4;                                   \
            pushed_to_->items =                                                                    \
                alloc_resize(pushed_to_->items, pushed_to_->capacity, sizeof(typeof(pushed_)));    \
        }                                                                                          \
        pushed_to_->items[pushed_to_->count] = pushed_;                                            \
        &pushed_to_->items[pushed_to_->count++];                                                   \
    })

/* Declares `item` as a pointer to each item. It also accepts any other struct with the
 * members `items` and `count`. The loop body must not append to `*vector`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declarator */
#define VECTOR_FOR_EACH(item, vector)                                                              \
    for (auto item = (vector)->items; item && item < (vector)->items + (vector)->count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Sorts the items with a qsort comparison function. */
#define VECTOR_SORT(vector, compare)                                                               \
    ((vector)->count > 1                                                                           \
         ? qsort((vector)->items, (vector)->count, sizeof(typeof(*(vector)->items)), (compare))    \
         : (void)0)

/* Frees the items and leaves the vector empty. */
#define VECTOR_FREE(vector) (free((vector)->items), (void)(*(vector) = (typeof(*(vector))){}))
