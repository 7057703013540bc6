/* The state that the NCCL operations share with the other ranks of their communicator. */
#pragma once

#include <stdint.h>

/* All ranks pass the same values, except for `rank`. */
struct network_params {
    int32_t rank, rank_count;
    int32_t sender; /* the rank that sends, or that starts an echo */
    uint32_t key;   /* seeds the data patterns */
};

/* Sets the parameters of the measurements that follow. */
void network_set_params(struct network_params params);

/* Returns the bytes that an all-to-all of `size` bytes exchanges with each of `rank_count` ranks.
 * As in nccl-tests, it is a multiple of 16. */
static inline uint64_t network_get_chunk_size(uint64_t size, int32_t rank_count) {
    return size / (uint64_t)rank_count / 16 * 16;
}
