/* Seeded random numbers for synthetic fleets. */
#pragma once

#include <math.h>
#include <stdint.h>

/* Advances `state` and returns 64 random bits (SplitMix64). */
static inline uint64_t random_draw_bits(uint64_t *state) {
    uint64_t z = (*state += 0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

/* Returns the initial state of the independent stream that `key` selects under `seed`. */
static inline uint64_t random_derive_seed(uint64_t seed, uint64_t key) {
    uint64_t state = random_draw_bits(&seed) ^ key;
    return random_draw_bits(&state);
}

/* Returns a uniform variate in (0, 1). */
static inline double random_draw_uniform(uint64_t *state) {
    return ((double)(random_draw_bits(state) >> 11) + 0.5) * 0x1p-53;
}

/* Returns a standard normal variate (Box-Muller transform). */
static inline double random_draw_normal(uint64_t *state) {
    double radius = sqrt(-2 * log(random_draw_uniform(state)));
    return radius * cos(2 * M_PI * random_draw_uniform(state));
}

/* Returns an approximately standard normal variate (Irwin-Hall, n = 4). It is faster than
 * random_draw_normal, and large fleets need tens of millions of samples. */
static inline double random_draw_fast_normal(uint64_t *state) {
    uint64_t bits = random_draw_bits(state);
    uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return ((double)sum / 65535 - 2) * sqrt(3);
}
