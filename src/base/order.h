/* Lexicographic comparison for qsort() callbacks. */
#pragma once

/* Returns -1 or 1 from the enclosing function if the keys `a` and `b` differ. */
#define ORDER_BY(a, b)                                                                             \
    do {                                                                                           \
        if ((a) != (b))                                                                            \
            return (a) < (b) ? -1 : 1;                                                             \
    } while (0)
