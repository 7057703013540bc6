/* The kinds of memory that a mode moves data between. */
#pragma once

enum memory_kind {
    MEMORY_NONE,
    MEMORY_DEVICE,
    MEMORY_PINNED,   /* page-locked, and mapped for kernels */
    MEMORY_COMBINED, /* pinned and write-combined */
    MEMORY_PAGEABLE,
    MEMORY_MANAGED,
    MEMORY_PEER, /* another GPU's device memory */
    MEMORY_KIND_COUNT
};
