/* A bit set of CPUs or NUMA nodes, in the layout of the kernel's affinity calls. */
#pragma once

constexpr int MASK_WORDS = 64;
constexpr int MASK_WORD_BITS = 8 * sizeof(unsigned long);
constexpr int MASK_BITS = MASK_WORDS * MASK_WORD_BITS;

struct mask {
    unsigned long words[MASK_WORDS];
};

static inline bool mask_contains(const struct mask *mask, int index) {
    return index >= 0 && index < MASK_BITS &&
           mask->words[index / MASK_WORD_BITS] >> index % MASK_WORD_BITS & 1;
}

/* An `index` outside [0, MASK_BITS) is ignored. */
static inline void mask_add(struct mask *mask, int index) {
    if (index >= 0 && index < MASK_BITS)
        mask->words[index / MASK_WORD_BITS] |= 1UL << index % MASK_WORD_BITS;
}

static inline struct mask mask_from_index(int index) {
    struct mask mask = {};
    mask_add(&mask, index);
    return mask;
}

/* Returns the number of set bits below `index`, or -1 if `index` is negative. */
static inline int mask_count_below(const struct mask *mask, int index) {
    int count = 0;
    for (int bit = 0; bit < index; bit++)
        count += mask_contains(mask, bit);
    return index < 0 ? -1 : count;
}
