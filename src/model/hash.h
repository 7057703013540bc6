/* The 64-bit FNV-1a hash. Any change of a single byte changes its low 32 bits too. */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr uint64_t HASH_INITIAL = 0xcbf29ce484222325;

/* Continues `hash`, which starts as HASH_INITIAL, over `size` bytes. */
static inline uint64_t hash_add_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash;
}
